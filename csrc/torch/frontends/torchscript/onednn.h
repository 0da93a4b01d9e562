#pragma once

#include <torch/csrc/jit/ir/ir.h>

// `torch.jit.enable_onednn_fusion(True)` adds a pass of its own, which raises on any graph that is
// not on the CPU, and finds nothing to fuse once ours has run.

namespace torch_accel::torchscript {

// Makes that pass leave graphs of accel tensors alone. False if it is not switched on.
bool confine_onednn_to_the_cpu();

// By its profiles and constants.
bool has_accel_tensors(const torch::jit::Block* block);

}  // namespace torch_accel::torchscript
