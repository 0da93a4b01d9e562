#include "graph/ir.h"

namespace torch_accel::graph {

bool Step::is_layer() const {
  const auto* opaque = std::get_if<OpaqueParams>(&params);
  return opaque != nullptr ? opaque->is_layer : is_anchor(op);
}

std::vector<ValueId> Node::operands() const {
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

std::vector<ValueId> Graph::reads(const Node& node) const {
  std::vector<ValueId> ids = node.operands();
  for (ValueId& id : ids) id = root(id);
  return ids;
}

std::string_view op_name(Op op) {
  constexpr auto kNames = std::to_array<std::string_view>({"conv2d",
                                                           "batch_norm",
                                                           "max_pool2d",
                                                           "avg_pool2d",
                                                           "adaptive_avg_pool2d",
                                                           "adaptive_max_pool2d",
                                                           "upsample",
                                                           "recurrent",
                                                           "matmul",
                                                           "conv1d",
                                                           "map",
                                                           "copy",
                                                           "reduce",
                                                           "normalize",
                                                           "softmax",
                                                           "compare",
                                                           "where",
                                                           "bmm",
                                                           "attention",
                                                           "embedding",
                                                           "opaque"});
  static_assert(kNames.size() == static_cast<size_t>(Op::kOpaque) + 1);
  return kNames.at(static_cast<size_t>(op));
}

}  // namespace torch_accel::graph
