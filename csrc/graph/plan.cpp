#include "graph/plan.h"

#include <algorithm>
#include <map>

#include "core/text.h"
#include "graph/lifetimes.h"
#include "graph/partition.h"
#include "graph/passes.h"
#include "graph/placement.h"

namespace torch_accel::graph {
namespace {

// "conv2d+relu x3, max_pool2d"
std::string summarize_ops(const Partition& partition) {
  std::vector<std::string> labels;
  std::map<std::string, int> counts;
  for (const Node& node : partition.nodes) {
    std::vector<std::string_view> names;
    for (const Step& step : node.steps) names.push_back(step.name);
    const std::string label = core::join(names, "+");
    if (++counts[label] == 1) labels.push_back(label);
  }
  for (std::string& label : labels) {
    if (const int count = counts[label]; count > 1) label += core::concat(" x", count);
  }
  return core::join(labels);
}

}  // namespace

Plan::Plan(Graph graph, std::span<const Engine* const> engines, const Context& context)
    : graph_(std::move(graph)) {
  optimize(graph_);
  std::vector<Node> in_run_order;
  for (Partition& part : partition(graph_, place(graph_, engines, context))) {
    in_run_order.insert(in_run_order.end(), part.nodes.begin(), part.nodes.end());
    stages_.push_back({std::move(part), nullptr, {}, 0});
  }

  const auto dead = last_uses(graph_, in_run_order, graph_.outputs);
  auto dead_after_node = dead.begin();
  for (Stage& stage : stages_) {
    for (const Node& node : stage.partition.nodes) {
      stage.op_count += std::ssize(node.steps);
      stage.dead.push_back(*dead_after_node++);
    }
    const auto engine = std::ranges::find(engines, stage.partition.engine, &Engine::kind);
    if (engine == engines.end()) continue;
    stage.executable = (*engine)->compile(graph_, stage.partition, context);
    ++engine_partitions_;
  }
}

bool Plan::pays_off() const {
  // A graph cannot write in place, which costs large values more than fusing saves on small ones.
  constexpr int64_t kMostElementsOnAten = int64_t{1} << 17;
  int64_t elements = 0;
  for (const Stage& stage : stages_) {
    if (stage.partition.engine == core::EngineKind::kTexture) return true;
    if (stage.executable) continue;
    for (const Node& node : stage.partition.nodes) elements += graph_[node.writes()[0]].elements();
  }
  return elements <= kMostElementsOnAten;
}

std::string Plan::describe(bool with_details) const {
  std::string text;
  for (const Stage& stage : stages_) {
    const Partition& part = stage.partition;
    const auto anchor =
        std::ranges::find_if(part.nodes, [](const Node& n) { return is_anchor(n.head().op); });
    const Step& first = (anchor == part.nodes.end() ? part.nodes.front() : *anchor).head();
    const ValueId shown = first.inputs.empty() ? first.outputs[0] : first.inputs[0];
    text += core::concat("\n  ", core::engine_name(part.engine), ": ", summarize_ops(part), " on ",
                         core::shape_text(graph_[shown].shape), " (", part.reason, ")");
    if (with_details && stage.executable) text += stage.executable->details();
  }
  return text;
}

}  // namespace torch_accel::graph
