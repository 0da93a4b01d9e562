#include "graph/ir.h"

#include <algorithm>
#include <numeric>

namespace torch_accel::graph {

std::vector<ValueId> Node::reads() const {
  std::vector<ValueId> result;
  ValueId previous = kAbsent;
  for (const Step& step : steps) {
    for (const ValueId id : step.inputs) {
      if (id != kAbsent && id != previous) result.push_back(id);
    }
    previous = step.outputs.front();
  }
  return result;
}

std::string_view op_name(Op op) {
  constexpr std::array<std::string_view, 9> kNames{
      "conv2d",     "batch_norm",          "relu", "add",      "max_pool2d",
      "avg_pool2d", "adaptive_avg_pool2d", "lstm", "lstm_cell"};
  return kNames.at(static_cast<size_t>(op));
}

Shape dense_strides(const Value& value) {
  std::vector<size_t> outer_to_inner(value.shape.size());
  std::iota(outer_to_inner.begin(), outer_to_inner.end(), 0);
  if (value.order == Order::kChannelsLast) outer_to_inner = {0, 2, 3, 1};
  if (value.order == Order::kSecondAxisFirst) std::swap(outer_to_inner[0], outer_to_inner[1]);

  Shape strides(value.shape.size());
  int64_t stride = 1;
  for (auto axis = outer_to_inner.rbegin(); axis != outer_to_inner.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= std::max<int64_t>(value.shape[*axis], 1);
  }
  return strides;
}

}  // namespace torch_accel::graph
