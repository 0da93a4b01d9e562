#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <unordered_map>

#include "graph/builder.h"

namespace torch_accel::aten {

using Values = std::vector<c10::IValue>;

// How a tensor looks to a graph whose float32 values are on `device`.
graph::Value describe(const at::Tensor& tensor, c10::Device device);

// A copy of `value` with `change` applied to each defined tensor in its lists and tuples, in order.
c10::IValue replace_tensors(const c10::IValue& value,
                            const std::function<at::Tensor(const at::Tensor&)>& change);

// Builds a graph by running a program on placeholders: meta tensors that each stand for a value.
// They answer questions about shapes as the real tensors would, and an in-place op makes its
// placeholder stand for the new value, which every alias then sees.
class Tracer {
 public:
  using Meanings = std::unordered_map<const c10::TensorImpl*, graph::ValueId>;

  explicit Tracer(c10::Device device) : device_(device) {}

  // The argument with a placeholder for a new graph input in place of each tensor.
  c10::IValue add_input(const c10::IValue& argument);

  [[nodiscard]] graph::Builder& builder() { return builder_; }
  // kAbsent for None.
  [[nodiscard]] graph::ValueId value_of(const c10::IValue& placeholder) const;
  [[nodiscard]] const graph::Shape& shape_of(const c10::IValue& placeholder) const;
  at::Tensor placeholder(graph::ValueId id, c10::ScalarType dtype = at::kFloat);
  // Throws Unplannable for an input, which a pure graph cannot write.
  void assign(const at::Tensor& placeholder, graph::ValueId id);

  struct Trace {
    graph::Graph graph;
    Values results;     // With placeholders in place of tensors.
    Meanings meanings;  // Of those placeholders.
  };
  Trace finish(Values results) &&;

 private:
  c10::Device device_;
  graph::Builder builder_;
  Meanings meanings_;
  Values inputs_;
  std::vector<at::Tensor> placeholders_;  // Kept, so that their addresses stay unique.
};

}  // namespace torch_accel::aten
