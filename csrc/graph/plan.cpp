#include "graph/plan.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/text.h"
#include "graph/lifetimes.h"
#include "graph/schedule.h"

namespace torch_accel::graph {
namespace {

// "conv2d+relu x3, max_pool2d"
std::string summarize_ops(const Partition& partition) {
  std::vector<std::string> labels;
  std::map<std::string, int> counts;
  for (const Node& node : partition.nodes) {
    if (!node.computes() && partition.nodes.back().computes()) continue;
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

bool overlaps_host(const Engine* engine, const Context& context) {
  return engine != nullptr && engine->overlaps_host(context);
}

// So that the host has something to do while a device works.
std::vector<Partition> devices_first(std::vector<Partition> parts, Engines engines,
                                     const Context& context) {
  std::vector<std::vector<MemoryUse>> accesses(parts.size());
  std::vector<bool> urgent;
  for (size_t i = 0; i < parts.size(); ++i) {
    for (const ValueId id : parts[i].inputs) accesses[i].push_back({id, false});
    for (const ValueId id : parts[i].outputs) accesses[i].push_back({id, true});
    urgent.push_back(overlaps_host(engine_of(parts[i].engine, engines), context));
  }
  std::vector<Partition> ordered;
  for (const size_t i : urgent_first(dependencies_of(accesses), urgent)) {
    ordered.push_back(std::move(parts[i]));
  }
  return ordered;
}

}  // namespace

std::string title_of(const Partition& partition) {
  return core::concat(core::engine_name(partition.engine), ": ", summarize_ops(partition));
}

Plan::Plan(Graph graph, const std::vector<Assignment>& assignments, Engines engines,
           const Context& context)
    : graph_(std::move(graph)), context_(context) {
  std::vector<Node> in_run_order;
  for (Partition& part : devices_first(partition(graph_, assignments), engines, context)) {
    in_run_order.insert(in_run_order.end(), part.nodes.begin(), part.nodes.end());
    const Engine* engine = engine_of(part.engine, engines);
    stages_.push_back({std::move(part), engine, nullptr, {}});
  }

  const auto dead = last_uses(graph_, in_run_order, graph_.outputs);
  auto dead_after_node = dead.begin();
  for (Stage& stage : stages_) {
    stage.op_count = stage.partition.op_count();
    const auto first = dead_after_node;
    dead_after_node += std::ssize(stage.partition.nodes);
    stage.dead.assign(first, dead_after_node);
    if (stage.engine == nullptr) continue;
    stage.executable = stage.engine->compile(graph_, stage.partition, context);
    stage.is_on_a_device = stage.engine->needs_a_device(context);
    ++engine_partitions_;
  }
  find_overlaps();
}

void Plan::find_overlaps() {
  for (auto running = stages_.begin(); running != stages_.end(); ++running) {
    if (!overlaps_host(running->engine, context_)) continue;
    const std::set<ValueId> due(running->partition.outputs.begin(),
                                running->partition.outputs.end());
    const auto needs_them = [&](const Node& node) {
      return std::ranges::any_of(graph_.reads(node), [&](ValueId id) { return due.contains(id); });
    };
    for (auto next = running + 1; next != stages_.end(); ++next) {
      const std::vector<Node>& nodes = next->partition.nodes;
      const size_t count = std::ranges::find_if(nodes, needs_them) - nodes.begin();
      const bool is_whole = count == nodes.size();
      // An engine runs its partition in one go.
      if (next->engine != nullptr && (!is_whole || next->is_on_a_device)) break;
      next->independent_nodes = count;
      running->overlaps = running->overlaps || count > 0;
      if (!is_whole) break;
    }
  }
}

std::string Plan::describe(bool with_details) const {
  std::string text;
  for (const Stage& stage : stages_) {
    const Partition& part = stage.partition;
    const auto anchor =
        std::ranges::find_if(part.nodes, [](const Node& n) { return is_anchor(n.head().op); });
    const Step& first = (anchor == part.nodes.end() ? part.nodes.front() : *anchor).head();
    const ValueId shown = first.inputs.empty() ? first.outputs[0] : first.inputs[0];
    text += core::concat("\n  ", title_of(part), " on ", core::shape_text(graph_[shown].shape),
                         " (", part.reason, ")");
    if (with_details && stage.executable) text += stage.executable->details();
  }
  return text;
}

}  // namespace torch_accel::graph
