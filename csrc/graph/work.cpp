#include "graph/work.h"

#include <algorithm>
#include <numeric>

namespace torch_accel::graph {
namespace {

double elements(const Graph& graph, ValueId id) {
  return id == kAbsent ? 0 : static_cast<double>(graph[id].elements());
}

double bytes(const Graph& graph, std::span<const ValueId> ids) {
  int64_t total = 0;
  for (const ValueId id : ids) total += id == kAbsent ? 0 : bytes_in(graph[id]);
  return static_cast<double>(total);
}

// Of a recurrent step: its input vectors, and how many rounds they take one after the other.
struct Sequence {
  double rows;
  double length;
};

Sequence sequence_of(const Graph& graph, const Step& step) {
  const Shape& state = graph[step.inputs[1]].shape;
  const double rows = elements(graph, step.inputs[0]) /
                      static_cast<double>(std::max<int64_t>(graph[step.inputs[0]].shape.back(), 1));
  return {rows, rows / static_cast<double>(std::max<int64_t>(state[state.size() - 2], 1))};
}

// What a layer does beyond reading each operand once.
Work layer_work(const Graph& graph, const Step& step) {
  Work work;
  if (step.op == Op::kRecurrent) {
    const auto [rows, length] = sequence_of(graph, step);
    const auto& params = std::get<RecurrentParams>(step.params);
    for (int64_t sweep = 0; sweep < params.layers * params.directions; ++sweep) {
      const ValueId hidden = step.inputs[sweep_input(sweep, kHiddenWeights)];
      work[kMultiplyAdds] +=
          rows * (elements(graph, hidden) +
                  elements(graph, step.inputs[sweep_input(sweep, kInputWeights)]));
      work[kBytes] += std::max(length - 1, 0.0) * bytes(graph, {&hidden, 1});
      work[kLaunches] += length;
    }
  } else if (step.op == Op::kAttention) {
    const Shape& key = graph[step.inputs[1]].shape;
    work[kMultiplyAdds] = (elements(graph, step.inputs[0]) + elements(graph, step.outputs[0])) *
                          static_cast<double>(key[key.size() - 2]);
  } else if (step.op == Op::kBatchedProduct) {
    work[kMultiplyAdds] =
        elements(graph, step.outputs[0]) * static_cast<double>(graph[step.inputs[0]].shape.back());
  } else if (is_anchor(step.op)) {
    const auto* conv = std::get_if<ConvParams>(&step.params);
    const ValueId positions =
        conv != nullptr && conv->transposed ? step.inputs[0] : step.outputs[0];
    const auto channels = std::max<int64_t>(graph[step.inputs[1]].shape[0], 1);
    work[kMultiplyAdds] = elements(graph, positions) / static_cast<double>(channels) *
                          elements(graph, step.inputs[1]);
  }
  return work;
}

}  // namespace

Work& Work::operator+=(const Work& more) {
  std::ranges::transform(amounts, more.amounts, amounts.begin(), std::plus());
  return *this;
}

int64_t bytes_in(const Value& value) {
  return std::min(value.elements(), value.extent()) * std::max<int64_t>(bytes_of(value.type), 1);
}

Work fused_work(const Graph& graph, std::span<const Node> nodes) {
  Work work;
  work[kRuns] = 1;
  for (const Node& node : nodes) {
    work += layer_work(graph, node.head());
    work[kLaunches] += 1;
    work[kBytes] += bytes(graph, node.operands()) + bytes(graph, node.writes());
  }
  return work;
}

Work aten_work(const Graph& graph, std::span<const Node> nodes) {
  // Only an LSTM layer has a fused kernel; the others make about this many calls a step.
  constexpr double kCallsPerStep = 12;
  Work work;
  for (const Node& node : nodes) {
    for (const Step& step : node.steps) {
      Work layer = layer_work(graph, step);
      const auto* recurrent = std::get_if<RecurrentParams>(&step.params);
      const bool is_fused = recurrent != nullptr && recurrent->cell == Cell::kLstm &&
                            recurrent->form != RecurrentParams::Form::kCell;
      if (!is_fused) layer[kLaunches] *= kCallsPerStep;
      work += layer;
      work[is_fused || is_conv(step.op) ? kLayers : kLaunches] += 1;
      work[kBytes] += bytes(graph, step.inputs) + bytes(graph, step.outputs);
    }
  }
  return work;
}

}  // namespace torch_accel::graph
