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
        homes_(graph.values.size(), nullptr),
        assignments_(graph.nodes.size()) {}

  std::vector<Assignment> place_all() && {
    // Anchors go first, and light ops follow them into a device's memory.
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      const Engine* holder = device_holding_an_operand(graph_.nodes[i]);
      if (holder != nullptr && try_to_place(i, *holder)) continue;
      if (is_anchor(graph_.nodes[i].head().op)) choose(i);
    }
    place_light_ops_that_only_devices_read();
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      if (!is_placed(i)) choose(i);
    }
    return std::move(assignments_);
  }

 private:
  [[nodiscard]] bool is_placed(size_t index) const { return !assignments_[index].reason.empty(); }

  [[nodiscard]] const Engine* device_holding_an_operand(const Node& node) const {
    for (const ValueId id : graph_.reads(node)) {
      if (homes_[id] != nullptr && !homes_[id]->works_on_host()) return homes_[id];
    }
    return nullptr;
  }

  void assign(size_t index, const Engine& engine) {
    const bool always = context_.settings.placement == core::Placement::kAlways;
    assignments_[index] = {engine.kind(),
                           always ? "placement is 'always'" : "expected to be faster than aten"};
    for (const ValueId id : graph_.nodes[index].writes()) homes_[id] = &engine;
    in_use_.insert(engine.kind());
  }

  bool try_to_place(size_t index, const Engine& engine) {
    const Node& node = graph_.nodes[index];
    if (!engine.implements(node.head().op) || engine.unable(graph_, node, context_)) return false;
    assign(index, engine);
    return true;
  }

  // Such as the scaling of an input. Elsewhere they could cut the device's partition in two.
  void place_light_ops_that_only_devices_read() {
    std::vector<std::set<const Engine*>> readers(graph_.values.size());
    for (const ValueId id : graph_.outputs) readers[id].insert(nullptr);
    for (size_t i = graph_.nodes.size(); i-- > 0;) {
      const Node& node = graph_.nodes[i];
      const ValueId result = node.writes().front();
      const Engine* reader = readers[result].size() == 1 ? *readers[result].begin() : nullptr;
      if (!is_placed(i) && reader != nullptr && !reader->works_on_host()) try_to_place(i, *reader);
      for (const ValueId id : graph_.reads(node)) readers[id].insert(homes_[result]);
    }
  }

  [[nodiscard]] Objection object(const Engine& engine, const Node& node) const {
    if (!context_.settings.enabled(engine.kind())) return "it is not in TORCH_ACCEL_ENABLE";
    if (!context_.allows(engine.kind())) return "CPU tensors need TORCH_ACCEL_ENABLE=1";
    if (device_holding_an_operand(node) == &engine) return engine.unable(graph_, node, context_);
    if (!engine.attracts(node.head().op)) {
      const bool is_at_hand = engine.works_on_host() && in_use_.contains(engine.kind());
      if (!is_at_hand) return "the input is not there";
    } else if (context_.settings.placement == core::Placement::kAuto) {
      if (Objection objection = engine.not_faster(graph_, node, context_)) return objection;
    }
    return engine.unable(graph_, node, context_);
  }

  void choose(size_t index) {
    const Node& node = graph_.nodes[index];
    if (const auto* opaque = std::get_if<OpaqueParams>(&node.head().params)) {
      assignments_[index] = {EngineKind::kAten, opaque->reason};
      return;
    }
    std::vector<std::string> objections;
    for (const Engine* engine : engines_) {
      if (!engine->implements(node.head().op)) continue;
      const Objection objection = object(*engine, node);
      if (!objection) return assign(index, *engine);
      objections.push_back(
          core::concat("not on ", core::engine_name(engine->kind()), " because ", *objection));
    }
    assignments_[index] = {EngineKind::kAten, objections.empty() ? "no engine has this op"
                                                                 : core::join(objections, "; ")};
  }

  const Graph& graph_;
  std::span<const Engine* const> engines_;
  const Context& context_;
  std::vector<const Engine*> homes_;  // Null for a value that no engine has been given yet.
  std::set<EngineKind> in_use_;
  std::vector<Assignment> assignments_;
};

}  // namespace

std::vector<Assignment> place(const Graph& graph, std::span<const Engine* const> engines,
                              const Context& context) {
  return Placer(graph, engines, context).place_all();
}

}  // namespace torch_accel::graph
