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

// The step's results. The checks are at least as strict as ATen's, so engines can trust every
// shape and no stock error is lost. `declared` is the result of an op whose inputs leave it open.
std::vector<Value> infer(const Graph& graph, const Step& step, const std::vector<Value>& declared);

}  // namespace torch_accel::graph
