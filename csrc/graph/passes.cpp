#include "graph/passes.h"

#include <algorithm>

namespace torch_accel::graph {
namespace {

// Moves each node into its consumer if nothing else reads its result and `joins(producer, step)`
// holds. The joined node stands in the consumer's place, where all its operands exist.
template <typename Predicate>
void join_nodes(Graph& graph, Predicate joins) {
  std::vector<int> readers(graph.values.size(), 0);
  for (const ValueId id : graph.outputs) ++readers[id];
  for (const Node& node : graph.nodes) {
    for (const ValueId id : graph.reads(node)) ++readers[id];
  }

  std::vector<Node*> producers(graph.values.size(), nullptr);
  for (Node& node : graph.nodes) {
    for (const ValueId id : node.operands()) {
      Node* producer = producers[id];
      if (producer == nullptr || readers[id] != 1 || !joins(*producer, node.head())) continue;
      node.steps.insert(node.steps.begin(), producer->steps.begin(), producer->steps.end());
      producer->steps.clear();
      break;
    }
    for (const ValueId id : node.writes()) producers[id] = &node;
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.steps.empty(); });
}

bool is_plain_sum(const Graph& graph, const Step& step) {
  if (step.op != Op::kAdd || std::get<AddParams>(step.params).alpha != 1) return false;
  return graph[step.inputs[0]].shape == graph[step.inputs[1]].shape;
}

}  // namespace

void remove_dead_nodes(Graph& graph) {
  std::vector<bool> needed(graph.values.size(), false);
  for (const ValueId id : graph.outputs) needed[id] = true;
  const auto is_dead = [&](const Node& node) {
    return std::ranges::none_of(node.writes(), [&](ValueId id) { return bool{needed[id]}; });
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (is_dead(*node)) continue;
    for (const ValueId id : graph.reads(*node)) needed[id] = true;
  }
  std::erase_if(graph.nodes, is_dead);
}

void fold_batch_norm(Graph& graph) {
  join_nodes(graph, [](const Node& producer, const Step& step) {
    return step.op == Op::kBatchNorm && producer.steps.back().op == Op::kConv2d;
  });
}

void fuse_epilogues(Graph& graph) {
  join_nodes(graph, [&](const Node& producer, const Step& step) {
    const Step& last = producer.steps.back();
    const bool takes_sum = last.op == Op::kConv2d || last.op == Op::kBatchNorm;
    if (step.op == Op::kRelu) return takes_sum || is_plain_sum(graph, last);
    return takes_sum && is_plain_sum(graph, step);
  });
}

void optimize(Graph& graph) {
  remove_dead_nodes(graph);
  fold_batch_norm(graph);
  fuse_epilogues(graph);
}

}  // namespace torch_accel::graph
