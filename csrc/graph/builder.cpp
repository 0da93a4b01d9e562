#include "graph/builder.h"

namespace torch_accel::graph {
namespace {

// Whether the engines write the op's result through its strides, or else refuse it.
bool writes_any_layout(Op op) {
  return is_conv(op) || op == Op::kBatchNorm || op == Op::kMap || is_resampling(op) ||
         op == Op::kNormalize || op == Op::kCompare || op == Op::kWhere || op == Op::kAttention;
}

}  // namespace

ValueId Builder::add(Value value) {
  if (value.strides.empty()) value.strides = row_major(value.shape);
  graph_.values.push_back(std::move(value));
  return static_cast<ValueId>(graph_.values.size() - 1);
}

ValueId Builder::input(Value value) {
  ++graph_.input_count;
  return add(std::move(value));
}

ValueId Builder::view(ValueId of, Shape shape, Shape strides, int64_t offset) {
  const Value& viewed = graph_[of];
  return add({std::move(shape), std::move(strides), viewed.type, viewed.foreign, graph_.root(of),
              viewed.offset + offset});
}

std::vector<ValueId> Builder::step(Op op, std::vector<ValueId> inputs, Params params,
                                   const std::vector<Value>& declared, std::string_view name,
                                   const Shape& strides) {
  Step step{op,
            std::move(inputs),
            {},
            std::move(params),
            std::string(name.empty() ? op_name(op) : name),
            module_};
  std::vector<Value> results = infer(graph_, step, declared);
  if (!strides.empty()) {
    Value& first = results.front();
    require(writes_any_layout(op) || same_layout(first.shape, first.strides, strides), step.name,
            " gives its result an unusual layout");
    first.strides = strides;
  }
  for (Value& result : results) step.outputs.push_back(add(std::move(result)));
  graph_.nodes.push_back({{std::move(step)}});
  return graph_.nodes.back().writes();
}

Graph Builder::finish(std::vector<ValueId> outputs) && {
  for (ValueId& id : outputs) id = graph_.root(id);
  graph_.outputs = std::move(outputs);
  return std::move(graph_);
}

}  // namespace torch_accel::graph
