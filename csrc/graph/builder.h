#pragma once

#include <stdexcept>

#include "core/text.h"
#include "graph/ir.h"

namespace torch_accel::graph {

// The program cannot be put as a graph. It may be invalid or only unusual: either way stock
// PyTorch runs it, and gives its own result or error.
class Unplannable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename... Reason>
void require(bool condition, const Reason&... reason) {
  if (!condition) throw Unplannable(core::concat(reason...));
}

// Builds a graph step by step. Its checks are at least as strict as ATen's, so engines can trust
// every shape and no stock error is lost.
class Builder {
 public:
  // All inputs come before the first step.
  ValueId input(Value value);
  std::vector<ValueId> step(Op op, std::vector<ValueId> inputs, Params params = {});
  ValueId adaptive_avg_pool2d(ValueId x, Pair size);

  [[nodiscard]] const Graph& graph() const { return graph_; }
  Graph finish(std::vector<ValueId> outputs) &&;

 private:
  std::vector<ValueId> append(Step step, const std::vector<Value>& results);

  Graph graph_;
};

}  // namespace torch_accel::graph
