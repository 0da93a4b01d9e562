#pragma once

#include <ATen/core/Tensor.h>

#include "graph/value.h"

namespace torch_accel::runtime {

// An uninitialised CPU tensor for a plan's result. A large one may get the memory of one that has
// just died. So a decoder's layer writes its longer cache over the old one of the layer before,
// which is still in the CPU's cache. malloc cannot do that, since the old one is a little too
// small.
at::Tensor empty_result(const graph::Value& value);

}  // namespace torch_accel::runtime
