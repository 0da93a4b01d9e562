#pragma once

#include "graph/inference.h"

namespace torch_accel::graph {

// Builds a graph step by step. A step that throws Unplannable leaves the graph as it was.
class Builder {
 public:
  // All inputs come before anything else.
  ValueId input(Value value);
  // `offset` counts from the first element of `of`.
  ValueId view(ValueId of, Shape shape, Shape strides, int64_t offset = 0);
  // kAssemble and kOpaque need their results declared; adaptive pools and kUpsample, their size.
  // kSoftmax may be given a wider type.
  // `strides`, if any, are those that ATen gives the first result, and replace the inferred ones.
  std::vector<ValueId> step(Op op, std::vector<ValueId> inputs, Params params = {},
                            const std::vector<Value>& declared = {}, std::string_view name = "",
                            const Shape& strides = {});
  // Of the steps from now on.
  void set_module(std::string module) { module_ = std::move(module); }

  [[nodiscard]] const Graph& graph() const { return graph_; }
  Graph finish(std::vector<ValueId> outputs) &&;

 private:
  ValueId add(Value value);

  Graph graph_;
  std::string module_;
};

}  // namespace torch_accel::graph
