#pragma once

#include <ATen/core/symbol.h>

namespace torch_accel::jit {

// The node that stands for a region; its Subgraph attribute holds the region's nodes.
c10::Symbol group_symbol();

void register_group_operator();

}  // namespace torch_accel::jit
