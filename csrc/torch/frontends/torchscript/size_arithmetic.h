#pragma once

#include <torch/csrc/jit/ir/ir.h>

namespace torch_accel::torchscript {

// A trace does arithmetic on sizes in tensors, whose contents no plan can depend on. This does it
// on ints instead, so that it does not end a region.
void unwrap_size_arithmetic(const std::shared_ptr<torch::jit::Graph>& graph);

}  // namespace torch_accel::torchscript
