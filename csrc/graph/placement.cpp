#include "graph/placement.h"

#include <algorithm>

#include "core/text.h"

namespace torch_accel::graph {
namespace {

using core::EngineKind;

Objection object(const Engine& engine, const Graph& graph, const Node& node, const Context& context,
                 const std::vector<EngineKind>& homes) {
  if (!context.settings.enabled(engine.kind())) return "it is not in TORCH_ACCEL_ENABLE";
  if (!context.allows(engine.kind())) return "CPU tensors need TORCH_ACCEL_ENABLE=1";
  if (!is_anchor(node.head().op)) {
    const auto is_there = [&](ValueId id) { return homes[id] == engine.kind(); };
    if (std::ranges::none_of(node.reads(), is_there)) return "the input is not there";
  } else if (context.settings.placement == core::Placement::kAuto) {
    if (Objection objection = engine.not_faster(graph, node, context)) return objection;
  }
  return engine.unable(graph, node, context);
}

Assignment assign(const Graph& graph, const Node& node, std::span<const Engine* const> engines,
                  const Context& context, const std::vector<EngineKind>& homes) {
  std::vector<std::string> objections;
  for (const Engine* engine : engines) {
    if (!engine->implements(node.head().op)) continue;
    const Objection objection = object(*engine, graph, node, context, homes);
    if (!objection) {
      const bool always = context.settings.placement == core::Placement::kAlways;
      return {engine->kind(), always ? "placement is 'always'" : "expected to be faster than aten"};
    }
    objections.push_back(
        core::concat("not on ", core::engine_name(engine->kind()), " because ", *objection));
  }
  return {EngineKind::kAten,
          objections.empty() ? "no engine has this op" : core::join(objections, "; ")};
}

}  // namespace

std::vector<Assignment> place(const Graph& graph, std::span<const Engine* const> engines,
                              const Context& context) {
  std::vector<Assignment> assignments;
  std::vector<EngineKind> homes(graph.values.size(), EngineKind::kAten);
  for (const Node& node : graph.nodes) {
    assignments.push_back(assign(graph, node, engines, context, homes));
    for (const ValueId id : node.writes()) homes[id] = assignments.back().engine;
  }
  return assignments;
}

}  // namespace torch_accel::graph
