#include "graph/partition.h"

#include <algorithm>
#include <map>
#include <set>

namespace torch_accel::graph {
namespace {

constexpr int kCaller = -1;

// `producers` has each value's partition.
void find_boundaries(const Graph& graph, const std::vector<int>& producers,
                     std::vector<Partition>& partitions) {
  std::set<ValueId> crossing(graph.outputs.begin(), graph.outputs.end());
  for (int index = 0; index < std::ssize(partitions); ++index) {
    std::set<ValueId> inputs;
    for (const Node& node : partitions[index].nodes) {
      for (const ValueId id : graph.reads(node)) {
        if (producers[id] != index) inputs.insert(id);
      }
    }
    partitions[index].inputs.assign(inputs.begin(), inputs.end());
    crossing.merge(inputs);
  }
  for (const ValueId id : crossing) {
    if (producers[id] != kCaller) partitions[producers[id]].outputs.push_back(id);
  }
}

}  // namespace

std::vector<Partition> partition(const Graph& graph, const std::vector<Assignment>& assignments) {
  std::vector<Partition> partitions;
  std::vector<int> producers(graph.values.size(), kCaller);
  std::map<std::pair<core::EngineKind, std::string>, int> latest;

  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    const auto& [engine, reason] = assignments.at(i);
    int earliest = 0;
    for (const ValueId id : graph.reads(node)) earliest = std::max(earliest, producers[id]);
    const std::pair kind(engine, engine == core::EngineKind::kAten ? reason : "");
    int& index = latest.try_emplace(kind, kCaller).first->second;
    if (index < earliest) {
      index = static_cast<int>(partitions.size());
      partitions.push_back({engine, reason, {}, {}, {}});
    }
    std::string& reasons = partitions[index].reason;
    if (reasons.find(reason) == std::string::npos) {
      reasons.append(reasons.empty() ? "" : ", or ").append(reason);
    }
    partitions[index].nodes.push_back(node);
    for (const ValueId id : node.writes()) producers[id] = index;
  }

  for (Partition& part : partitions) {
    if (part.reason.empty()) part.reason = "the engine has the layers around these ops";
  }
  find_boundaries(graph, producers, partitions);
  return partitions;
}

}  // namespace torch_accel::graph
