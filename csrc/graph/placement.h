#pragma once

#include <span>

#include "graph/engine.h"

namespace torch_accel::graph {

struct Assignment {
  core::EngineKind engine = core::EngineKind::kAten;
  std::string reason;
};

// Gives each node the first of `engines` that has no objection to it, or else ATen. An engine that
// holds one of the node's operands in a device's memory is asked first.
std::vector<Assignment> place(const Graph& graph, std::span<const Engine* const> engines,
                              const Context& context);

}  // namespace torch_accel::graph
