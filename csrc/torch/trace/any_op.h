#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "torch/trace/tracer.h"

namespace torch_accel::trace {

// Makes a step for ATen of an op that has no row in the table. Throws graph::Unplannable if the op
// is no function of its arguments alone, or if the data decide its results' shapes.
Values trace_any_op(Tracer& tracer, const c10::OperatorHandle& op, Arguments arguments);

}  // namespace torch_accel::trace
