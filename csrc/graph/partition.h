#pragma once

#include "graph/engine.h"
#include "graph/placement.h"

namespace torch_accel::graph {

// Gathers nodes with the same assignment into partitions, in an order that they can run in.
// A node joins an earlier partition whenever its operands are ready by then.
std::vector<Partition> partition(const Graph& graph, const std::vector<Assignment>& assignments);

}  // namespace torch_accel::graph
