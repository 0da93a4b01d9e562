#pragma once

#include <ATen/core/symbol.h>

namespace torch_accel::torchscript {

// The node that tries to run a region, a copy of which is its Subgraph, on the engines. It returns
// whether it did, and then the region's results or as many Nones.
c10::Symbol group_symbol();

void register_group_operator();

}  // namespace torch_accel::torchscript
