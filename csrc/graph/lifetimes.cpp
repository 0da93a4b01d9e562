#include "graph/lifetimes.h"

#include <unordered_set>

namespace torch_accel::graph {

std::vector<std::vector<ValueId>> last_uses(const Graph& graph, std::span<const Node> nodes,
                                            std::span<const ValueId> kept) {
  std::vector<std::vector<ValueId>> result(nodes.size());
  std::unordered_set<ValueId> used_later(kept.begin(), kept.end());
  for (size_t i = nodes.size(); i-- > 0;) {
    for (const auto& ids : {graph.reads(nodes[i]), nodes[i].writes()}) {
      for (const ValueId id : ids) {
        if (used_later.insert(id).second) result[i].push_back(id);
      }
    }
  }
  return result;
}

}  // namespace torch_accel::graph
