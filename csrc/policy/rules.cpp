#include "policy/rules.h"

#include <cmath>

#include "core/text.h"

namespace torch_accel::policy {
namespace {

constexpr int64_t kMostPositions = 32;
// Of a product whose weights are read in place; resident ones may meet more.
constexpr int64_t kFewRows = 8;

// How many input vectors may meet a resident matrix: `usual`, or more while the multiply-adds stay
// within `small_work`.
int64_t most_vectors(int64_t outputs, int64_t inputs, int64_t usual, int64_t small_work) {
  constexpr int64_t kOutputsAtOnce = 16;
  return std::clamp(small_work / std::max(outputs, kOutputsAtOnce) / std::max<int64_t>(inputs, 1),
                    usual, kMostRows);
}

int64_t largest_batch(Cell cell, bool is_cell, int64_t inputs, int64_t hidden) {
  // ATen has a fused kernel for LSTM layers, and makes a dozen calls a step for the others.
  const int64_t rows = gates_of(cell) * hidden;
  if (cell == Cell::kLstm && !is_cell) {
    return std::min<int64_t>(most_vectors(rows, inputs + hidden, 16, int64_t{1} << 19), 64);
  }
  return most_vectors(rows, inputs + hidden, 16, int64_t{1} << 22);
}

WhyNot over(std::string_view what, int64_t found, int64_t limit) {
  if (found <= limit) return std::nullopt;
  return core::concat(what, " ", found, " is over ", limit,
                      ", where aten may be faster; placement='always' overrules this");
}

double real(int64_t number) { return static_cast<double>(number); }

double elements_in(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies());
}

// Not counting the padding, which can only add some.
double positions_of_conv1d(const ConvSizes& conv) {
  const double reach = real(conv.weight[2] - 1) * real(conv.dilation[0]);
  const double travel = std::clamp(real(conv.input[2]) - reach, 0.0, real(conv.input[2]));
  return real(conv.input[0]) * std::floor(travel / real(conv.stride[0]));
}

// Roughly, and with each input element as a few more, since a depthwise conv is ruled by those.
double multiply_adds_of(const ConvSizes& conv) {
  constexpr double kPerElement = 32;
  const double elements = elements_in(conv.input);
  double positions = elements / std::max(real(conv.input[1]), 1.0);
  for (const int64_t step : conv.stride) positions /= std::max(real(step), 1.0);
  return positions * elements_in(conv.weight) + kPerElement * elements;
}

}  // namespace

WhyNot too_many_rows(const Graph& graph, const Step& layer, const Context& context) {
  const Shape& second = graph[layer.inputs[1]].shape;  // The state, or else the weights.
  if (layer.op == Op::kRecurrent) {
    return over("batch", second[second.size() - 2],
                largest_batch(std::get<RecurrentParams>(layer.params).cell, second.size() == 2,
                              graph[layer.inputs[0]].shape.back(), second.back()));
  }
  const int64_t rows = graph[layer.outputs[0]].elements() / second[0];
  if (layer.op == Op::kConv1d) return over("the count of positions", rows, kMostPositions);
  return over("the count of rows", rows,
              context.weights_recur ? most_vectors(second[0], second[1], kFewRows, int64_t{1} << 21)
                                    : kFewRows);
}

Interest interest_in_product(int64_t rows, int64_t inputs, int64_t columns) {
  const int64_t vectors = std::min(rows, columns);
  return {vectors <= kFewRows,
          vectors <= kMostRows && real(rows) * real(inputs) * real(columns) >= kLongCall};
}

Interest interest_in_conv(const ConvSizes& conv) {
  const bool is_1d = conv.input.size() == 3 && conv.weight.size() == 3 && !conv.stride.empty() &&
                     conv.stride[0] > 0 && !conv.dilation.empty();
  if (!is_1d && conv.input.size() != 4) return {};
  // A GPU gets every conv of accel tensors. In training a device would pack the weights anew on
  // every step, after seconds of building kernels.
  return {conv.on_accel || (is_1d && positions_of_conv1d(conv) <= kMostPositions),
          !(conv.on_accel && conv.trains) && multiply_adds_of(conv) >= kLongCall};
}

Interest interest_in_recurrent(const RecurrentSizes& layer) {
  const auto [cell, is_cell, batch, inputs, hidden, elements] = layer;
  // ATen takes several calls a step, and so at least this much longer than for one product.
  constexpr double kSlowness = 4;
  const double width = std::max(real(inputs), 1.0);
  const double weights = real(gates_of(cell)) * real(hidden) * (width + real(hidden));
  return {batch <= largest_batch(cell, is_cell, inputs, hidden),
          kSlowness * real(elements) / width * weights >= kLongCall};
}

}  // namespace torch_accel::policy
