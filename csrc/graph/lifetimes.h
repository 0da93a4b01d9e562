#pragma once

#include <span>

#include "graph/ir.h"

namespace torch_accel::graph {

// For each node, the values that it is the last of `nodes` to read or write, less those in `kept`.
std::vector<std::vector<ValueId>> last_uses(const Graph& graph, std::span<const Node> nodes,
                                            std::span<const ValueId> kept);

}  // namespace torch_accel::graph
