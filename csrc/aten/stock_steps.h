#pragma once

#include <ATen/core/Tensor.h>

#include "graph/ir.h"

namespace torch_accel::aten {

// Runs a node's steps one by one with ATen's ops. `values` is indexed by value.
void run_stock(const graph::Graph& graph, const graph::Node& node, std::vector<at::Tensor>& values);

}  // namespace torch_accel::aten
