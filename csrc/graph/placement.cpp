#include "graph/placement.h"

#include <algorithm>
#include <set>

#include "core/text.h"

namespace torch_accel::graph {
namespace {

using core::EngineKind;

class Placer {
 public:
  Placer(const Graph& graph, std::span<const Engine* const> engines, const Context& context)
      : graph_(graph),
        engines_(engines),
        context_(context),
        homes_(graph.values.size(), EngineKind::kAten) {}

  Assignment place(const Node& node) {
    Assignment assignment = choose(node);
    for (const ValueId id : node.writes()) homes_[id] = assignment.engine;
    in_use_.insert(assignment.engine);
    return assignment;
  }

 private:
  [[nodiscard]] bool holds_an_operand(const Engine& engine, const Node& node) const {
    return std::ranges::any_of(graph_.reads(node),
                               [&](ValueId id) { return homes_[id] == engine.kind(); });
  }

  [[nodiscard]] Objection object(const Engine& engine, const Node& node) const {
    if (!context_.settings.enabled(engine.kind())) return "it is not in TORCH_ACCEL_ENABLE";
    if (!context_.allows(engine.kind())) return "CPU tensors need TORCH_ACCEL_ENABLE=1";
    if (!is_anchor(node.head().op)) {
      const bool is_at_hand = engine.works_on_host() && in_use_.contains(engine.kind());
      if (!is_at_hand && !holds_an_operand(engine, node)) return "the input is not there";
    } else if (context_.settings.placement == core::Placement::kAuto) {
      if (Objection objection = engine.not_faster(graph_, node, context_)) return objection;
    }
    return engine.unable(graph_, node, context_);
  }

  [[nodiscard]] Assignment choose(const Node& node) const {
    if (const auto* opaque = std::get_if<OpaqueParams>(&node.head().params)) {
      return {EngineKind::kAten, opaque->reason};
    }
    // A light op stays in a device's memory if it can.
    std::vector<const Engine*> preferred;
    const auto goes_first = [&](const Engine* e) {
      return is_anchor(node.head().op) || !e->works_on_host();
    };
    std::ranges::copy_if(engines_, std::back_inserter(preferred), goes_first);
    std::ranges::remove_copy_if(engines_, std::back_inserter(preferred), goes_first);
    std::vector<std::string> objections;
    for (const Engine* engine : preferred) {
      if (!engine->implements(node.head().op)) continue;
      const Objection objection = object(*engine, node);
      if (!objection) {
        const bool always = context_.settings.placement == core::Placement::kAlways;
        return {engine->kind(),
                always ? "placement is 'always'" : "expected to be faster than aten",
                engine->works_on_host()};
      }
      objections.push_back(
          core::concat("not on ", core::engine_name(engine->kind()), " because ", *objection));
    }
    return {EngineKind::kAten,
            objections.empty() ? "no engine has this op" : core::join(objections, "; ")};
  }

  const Graph& graph_;
  std::span<const Engine* const> engines_;
  const Context& context_;
  std::vector<EngineKind> homes_;
  std::set<EngineKind> in_use_;
};

}  // namespace

std::vector<Assignment> place(const Graph& graph, std::span<const Engine* const> engines,
                              const Context& context) {
  Placer placer(graph, engines, context);
  std::vector<Assignment> assignments(graph.nodes.size());
  for (const bool anchors : {true, false}) {
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      if (is_anchor(graph.nodes[i].head().op) == anchors) {
        assignments[i] = placer.place(graph.nodes[i]);
      }
    }
  }
  return assignments;
}

}  // namespace torch_accel::graph
