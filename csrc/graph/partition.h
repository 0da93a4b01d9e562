#pragma once

#include "graph/engine.h"

namespace torch_accel::graph {

struct Assignment {
  core::EngineKind engine = core::EngineKind::kAten;
  std::string reason;  // Empty for a node that follows others onto an engine.
};

// Gathers nodes into partitions, in an order that they can run in: those of one engine, or on
// ATen those with one reason. A node joins an earlier partition whenever its operands are ready by
// then.
std::vector<Partition> partition(const Graph& graph, const std::vector<Assignment>& assignments);

}  // namespace torch_accel::graph
