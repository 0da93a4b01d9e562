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
      if (node.head().pin && node.head().pin != producer->head().pin) continue;
      node.steps.insert(node.steps.begin(), producer->steps.begin(), producer->steps.end());
      producer->steps.clear();
      break;
    }
    for (const ValueId id : node.writes()) producers[id] = &node;
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.steps.empty(); });
}

bool is_plain_sum(const Graph& graph, const Step& step) {
  const auto* mapping = std::get_if<Mapping>(&step.params);
  return mapping != nullptr && mapping->function == Function::kAdd && mapping->a == 1 &&
         graph[step.inputs[0]].shape == graph[step.inputs[1]].shape;
}

bool is_conv_or_product(const Step& step) { return is_conv(step.op) || step.op == Op::kMatMul; }

bool has_two_operands(const Step& step) { return step.op == Op::kMap && step.inputs.size() == 2; }

// Whether the step is a function of `x` alone, or a PReLU of it whose slopes are weights.
bool activates(const Graph& graph, const Step& step, ValueId x) {
  if (step.op != Op::kMap) return false;
  if (step.inputs.size() == 1) return true;
  return std::get<Mapping>(step.params).function == Function::kPrelu && step.inputs[0] == x &&
         graph.is_input(step.inputs[1]);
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
    return step.op == Op::kBatchNorm && is_conv_or_product(producer.steps.back());
  });
}

void fuse_epilogues(Graph& graph) {
  join_nodes(graph, [&](const Node& producer, const Step& step) {
    const Step& last = producer.steps.back();
    const bool takes_sum = is_conv_or_product(last) || last.op == Op::kBatchNorm;
    if (!activates(graph, step, last.outputs[0])) return takes_sum && is_plain_sum(graph, step);
    return takes_sum || is_plain_sum(graph, last) ||
           (producer.steps.size() == 1 && has_two_operands(last));
  });
}

void optimize(Graph& graph) {
  remove_dead_nodes(graph);
  fold_batch_norm(graph);
  fuse_epilogues(graph);
}

}  // namespace torch_accel::graph
