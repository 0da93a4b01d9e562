#pragma once

#include "graph/plan.h"
#include "torch/trace/tracer.h"

namespace torch_accel::runtime {

// Runs the plan that was made from the trace's graph on `inputs`, and returns the trace's results.
trace::Values run_plan(const graph::Plan& plan, const trace::Trace& trace, trace::Tensors inputs,
                       c10::Device device);

}  // namespace torch_accel::runtime
