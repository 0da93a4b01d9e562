#pragma once

#include <span>

#include "graph/engine.h"

namespace torch_accel::graph {

struct Assignment {
  core::EngineKind engine = core::EngineKind::kAten;
  std::string reason;
  bool reads_own_views = true;  // See Engine::works_on_host.
};

// Gives each node the first of `engines` that has no objection to it, or else ATen.
std::vector<Assignment> place(const Graph& graph, std::span<const Engine* const> engines,
                              const Context& context);

}  // namespace torch_accel::graph
