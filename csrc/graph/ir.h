#pragma once

#include <string>
#include <string_view>

#include "core/settings.h"
#include "graph/ops.h"

namespace torch_accel::graph {

// A graph is pure and in single-assignment form, with concrete shapes and strides. Front ends
// resolve in-place ops and branches before they build it, so a node writes only its outputs.

// One op of the source program. Its inputs may be views; its outputs never are.
struct Step {
  Op op{};
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Params params;
  std::string name;      // As the user knows it.
  std::string module{};  // The dotted path of the module that it comes from, if that is known.
  std::optional<core::EngineKind> pin{};

  // Whether it is a conv, a product or a recurrent op, even if in a form that no engine has.
  [[nodiscard]] bool is_layer() const;
};

// What an engine runs as a unit: a step and the elementwise steps fused onto it. Each of those
// is the only reader of the step before it.
struct Node {
  std::vector<Step> steps;

  [[nodiscard]] const Step& head() const { return steps.front(); }
  [[nodiscard]] const std::vector<ValueId>& writes() const { return steps.back().outputs; }
  // False if it only makes a new tensor, which `stats()` does not count as an op.
  [[nodiscard]] bool computes() const { return !head().inputs.empty(); }
  // The values that come from outside the node, with repeats.
  [[nodiscard]] std::vector<ValueId> operands() const;
};

struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;       // Producers before consumers.
  size_t input_count = 0;        // The inputs are the first values.
  std::vector<ValueId> outputs;  // No views.

  [[nodiscard]] const Value& operator[](ValueId id) const { return values[id]; }
  // The value that owns the memory.
  [[nodiscard]] ValueId root(ValueId id) const {
    return values[id].base == kAbsent ? id : values[id].base;
  }
  // Whether it is an input or a view of one.
  [[nodiscard]] bool is_input(ValueId id) const {
    return static_cast<size_t>(root(id)) < input_count;
  }
  // The roots of the node's operands.
  [[nodiscard]] std::vector<ValueId> reads(const Node& node) const;
};

std::string_view op_name(Op op);

}  // namespace torch_accel::graph
