#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

namespace torch_accel::graph {

// A graph is pure and in single-assignment form, with concrete shapes. Front ends resolve
// in-place ops and branches before they build it, so a node writes only its outputs.

using ValueId = int32_t;
constexpr ValueId kAbsent = -1;  // An optional input that was not given.

using Shape = std::vector<int64_t>;

// The order of a value's axes in memory, as stock PyTorch would have it.
enum class Order : uint8_t {
  kRowMajor,
  kChannelsLast,
  kSecondAxisFirst,  // A batch-first sequence, stored step by step.
};

struct Value {
  Shape shape;
  Order order = Order::kRowMajor;
  bool dense = true;    // Laid out exactly as `order` says, without gaps.
  bool float32 = true;  // float32 on the graph's device; else only good as a scalar operand.
};

// Each op with its inputs -> outputs.
enum class Op : uint8_t {
  kConv2d,             // x, weight, bias? -> y
  kBatchNorm,          // x, weight?, bias?, mean, variance -> y
  kRelu,               // x -> y
  kAdd,                // a, b -> a + alpha * b
  kMaxPool2d,          // x -> y
  kAvgPool2d,          // x -> y
  kAdaptiveAvgPool2d,  // x -> y
  kLstm,               // x, h, c, then w_ih, w_hh, b_ih?, b_hh? per layer and direction -> y, h, c
  kLstmCell,           // x, h, c, w_ih, w_hh, b_ih?, b_hh? -> h, c
};

constexpr size_t kLstmFirstWeight = 3;
constexpr size_t kLstmWeightsPerSweep = 4;

using Pair = std::array<int64_t, 2>;  // Height, then width.

struct Window {
  Pair size{1, 1};
  Pair stride{1, 1};
  Pair dilation{1, 1};
  Pair pad_before{0, 0};
  Pair pad_after{0, 0};

  // The input positions that `outputs` neighbouring windows span along an axis.
  [[nodiscard]] int64_t span(size_t axis, int64_t outputs = 1) const {
    return (outputs - 1) * stride[axis] + (size[axis] - 1) * dilation[axis] + 1;
  }
};

struct ConvParams {
  Window window;
  int64_t groups = 1;
};

struct PoolParams {
  Window window;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<int64_t> divisor;
};

struct NormParams {
  double epsilon = 0;
};

struct AddParams {
  double alpha = 1;
};

struct LstmParams {
  int64_t layers = 1;
  int64_t directions = 1;
  bool batch_first = false;
};

using Params =
    std::variant<std::monostate, ConvParams, PoolParams, NormParams, AddParams, LstmParams>;

// One op of the source program.
struct Step {
  Op op{};
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Params params;
};

// What an engine runs as a unit: a step and the elementwise steps fused onto it. Each of those
// is the only reader of the step before it.
struct Node {
  std::vector<Step> steps;

  [[nodiscard]] const Step& head() const { return steps.front(); }
  [[nodiscard]] const std::vector<ValueId>& writes() const { return steps.back().outputs; }
  // The values that come from outside the node, with repeats.
  [[nodiscard]] std::vector<ValueId> reads() const;
};

struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;  // Producers before consumers.
  size_t input_count = 0;   // The inputs are the first values.
  std::vector<ValueId> outputs;

  [[nodiscard]] const Value& operator[](ValueId id) const { return values.at(id); }
  [[nodiscard]] bool is_input(ValueId id) const { return static_cast<size_t>(id) < input_count; }
};

std::string_view op_name(Op op);

// Whether an op is worth moving data to an engine for. The others only follow their input there.
constexpr bool is_anchor(Op op) {
  return op == Op::kConv2d || op == Op::kLstm || op == Op::kLstmCell;
}

constexpr bool is_elementwise(Op op) {
  return op == Op::kBatchNorm || op == Op::kRelu || op == Op::kAdd;
}

// The strides, in elements, of a dense value.
Shape dense_strides(const Value& value);

}  // namespace torch_accel::graph
