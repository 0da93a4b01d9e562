#pragma once

#include <span>

#include "graph/engine.h"

namespace torch_accel::graph {

struct Assignment {
  core::EngineKind engine = core::EngineKind::kAten;
  std::string reason;  // Empty for a node that follows others onto an engine.
};

// Null for ATen, or an engine that is not among them.
const Engine* engine_of(core::EngineKind kind, std::span<const Engine* const> engines);

// Gives each node the engine that it is pinned to, or the first of `engines` that has no objection
// to it, or else ATen. An engine that holds one of the node's operands in a device's memory is
// asked first. Throws UnmetPin.
std::vector<Assignment> place(const Graph& graph, std::span<const Engine* const> engines,
                              const Context& context);

}  // namespace torch_accel::graph
