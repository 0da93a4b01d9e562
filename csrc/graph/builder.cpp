#include "graph/builder.h"

#include <algorithm>

namespace torch_accel::graph {
namespace {

// Keeps window arithmetic and element counts far from overflow.
constexpr int64_t kLargestWindowTerm = int64_t{1} << 24;
constexpr double kMostElements = 0x1p48;

// A step's inputs, with checks whose messages name the op.
class Operands {
 public:
  Operands(const Graph& graph, const Step& step) : graph_(graph), step_(step) {}

  void check(bool condition, std::string_view problem) const {
    require(condition, op_name(step_.op), " ", problem);
  }

  [[nodiscard]] const Value& any(size_t index) const {
    check(index < step_.inputs.size() && step_.inputs[index] != kAbsent, "lacks an operand");
    return graph_[step_.inputs[index]];
  }

  [[nodiscard]] const Value& floats(size_t index) const {
    const Value& value = any(index);
    check(value.float32, "has an operand that is not float32 or is on another device");
    check(std::ranges::find(value.shape, 0) == value.shape.end(), "has an empty operand");
    return value;
  }

  [[nodiscard]] const Value& ranked(size_t index, size_t rank) const {
    const Value& value = floats(index);
    check(value.shape.size() == rank, "has an operand with an unexpected number of axes");
    return value;
  }

  void expect(size_t index, const Shape& shape) const {
    check(floats(index).shape == shape, "has operands whose shapes do not match");
  }

  void expect_if_given(size_t index, const Shape& shape) const {
    if (step_.inputs.at(index) != kAbsent) expect(index, shape);
  }

 private:
  const Graph& graph_;
  const Step& step_;
};

Order image_order(const Value& value) {
  return value.order == Order::kChannelsLast ? Order::kChannelsLast : Order::kRowMajor;
}

// [N, C, H, W] after sliding `window` over H and W.
Shape slide(const Operands& in, Shape shape, const Window& window, bool ceil_mode) {
  for (const size_t axis : {0, 1}) {
    const int64_t stride = window.stride[axis];
    const int64_t before = window.pad_before[axis];
    const auto terms = {window.size[axis] - 1, stride - 1, window.dilation[axis] - 1, before,
                        window.pad_after[axis]};
    in.check(std::min(terms) >= 0 && std::max(terms) < kLargestWindowTerm,
             "has a size, stride, dilation or padding out of range");
    const int64_t extent = shape[2 + axis];
    const int64_t room = before + extent + window.pad_after[axis] - window.span(axis);
    const int64_t travel = ceil_mode ? room + stride - 1 : room;
    in.check(travel >= 0, "has a window larger than its padded input");
    int64_t outputs = travel / stride + 1;
    if (ceil_mode && (outputs - 1) * stride >= before + extent) --outputs;
    shape[2 + axis] = outputs;
  }
  return shape;
}

Value infer_conv(const Operands& in, const ConvParams& params) {
  const Value& x = in.ranked(0, 4);
  const Value& weight = in.ranked(1, 4);
  const int64_t outputs = weight.shape[0];
  in.check(params.groups > 0 && outputs % params.groups == 0 && x.shape[1] % params.groups == 0,
           "has groups that do not divide its channels");
  in.expect(1, {outputs, x.shape[1] / params.groups, params.window.size[0], params.window.size[1]});
  in.expect_if_given(2, {outputs});
  Shape shape = slide(in, x.shape, params.window, false);
  shape[1] = outputs;
  return {shape, std::max(image_order(x), image_order(weight))};
}

Value infer_pool(const Operands& in, const PoolParams& params) {
  const Value& x = in.ranked(0, 4);
  for (const size_t axis : {0, 1}) {
    in.check(params.window.pad_before[axis] <= params.window.size[axis] / 2,
             "pads by more than half a window");
  }
  in.check(params.divisor != 0, "has a zero divisor");
  return {slide(in, x.shape, params.window, params.ceil_mode), image_order(x)};
}

Value infer_batch_norm(const Operands& in, const NormParams& params) {
  const Value& x = in.floats(0);
  in.check(x.shape.size() >= 2, "has no channel axis");
  in.check(params.epsilon >= 0, "has a negative epsilon");
  for (const size_t affine : {1, 2}) in.expect_if_given(affine, {x.shape[1]});
  for (const size_t statistic : {3, 4}) in.expect(statistic, {x.shape[1]});
  return {x.shape, image_order(x)};
}

Value infer_add(const Operands& in) {
  Value sum = in.floats(0);
  // A scalar of any real type leaves the type of a larger operand as it is.
  if (in.any(1).shape.empty() && !sum.shape.empty()) return sum;
  const Value& other = in.floats(1);
  Shape shape = sum.shape;
  shape.insert(shape.begin(), std::max(shape.size(), other.shape.size()) - shape.size(), 1);
  auto size = shape.rbegin();
  for (auto theirs = other.shape.rbegin(); theirs != other.shape.rend(); ++theirs, ++size) {
    in.check(*size == *theirs || *size == 1 || *theirs == 1, "has shapes that do not broadcast");
    *size = std::max(*size, *theirs);
  }
  if (shape == sum.shape) return sum;
  // The layout follows the full-size operand; if there is none, it is left unknown.
  return shape == other.shape ? other : Value{shape, Order::kRowMajor, false};
}

void check_sweep_weights(const Operands& in, size_t sweep, int64_t inputs, int64_t hidden) {
  const size_t first = kLstmFirstWeight + sweep * kLstmWeightsPerSweep;
  in.expect(first, {4 * hidden, inputs});
  in.expect(first + 1, {4 * hidden, hidden});
  in.expect_if_given(first + 2, {4 * hidden});
  in.expect_if_given(first + 3, {4 * hidden});
}

std::vector<Value> infer_lstm(const Operands& in, const LstmParams& params) {
  Shape shape = in.ranked(0, 3).shape;
  const int64_t hidden = in.ranked(2, 3).shape[2];
  const Shape state{params.layers * params.directions, shape[params.batch_first ? 0 : 1], hidden};
  in.expect(1, state);
  in.expect(2, state);
  for (int64_t sweep = 0; sweep < state[0]; ++sweep) {
    const int64_t inputs = sweep < params.directions ? shape[2] : hidden * params.directions;
    check_sweep_weights(in, sweep, inputs, hidden);
  }
  shape[2] = hidden * params.directions;
  return {
      {shape, params.batch_first ? Order::kSecondAxisFirst : Order::kRowMajor}, {state}, {state}};
}

std::vector<Value> infer_lstm_cell(const Operands& in) {
  const Shape& x = in.ranked(0, 2).shape;
  const Shape state{x[0], in.ranked(2, 2).shape[1]};
  in.expect(1, state);
  in.expect(2, state);
  check_sweep_weights(in, 0, x[1], state[1]);
  return {{state}, {state}};
}

std::vector<Value> infer(const Graph& graph, const Step& step) {
  const Operands in(graph, step);
  switch (step.op) {
    case Op::kConv2d:
      return {infer_conv(in, std::get<ConvParams>(step.params))};
    case Op::kBatchNorm:
      return {infer_batch_norm(in, std::get<NormParams>(step.params))};
    case Op::kRelu:
      return {in.floats(0)};
    case Op::kAdd:
      return {infer_add(in)};
    case Op::kMaxPool2d:
    case Op::kAvgPool2d:
      return {infer_pool(in, std::get<PoolParams>(step.params))};
    case Op::kLstm:
      return infer_lstm(in, std::get<LstmParams>(step.params));
    case Op::kLstmCell:
      return infer_lstm_cell(in);
    case Op::kAdaptiveAvgPool2d:
      break;
  }
  throw std::logic_error("the output shape of this op does not follow from its inputs");
}

}  // namespace

ValueId Builder::input(Value value) {
  graph_.values.push_back(std::move(value));
  return static_cast<ValueId>(graph_.input_count++);
}

std::vector<ValueId> Builder::step(Op op, std::vector<ValueId> inputs, Params params) {
  Step step{op, std::move(inputs), {}, params};
  const std::vector<Value> results = infer(graph_, step);
  return append(std::move(step), results);
}

ValueId Builder::adaptive_avg_pool2d(ValueId x, Pair size) {
  const Step step{Op::kAdaptiveAvgPool2d, {x}, {}, {}};
  const Operands in(graph_, step);
  const Value& source = in.ranked(0, 4);
  in.check(size[0] > 0 && size[1] > 0, "has an empty output");
  const Shape shape{source.shape[0], source.shape[1], size[0], size[1]};
  return append(step, {{shape, image_order(source)}}).front();
}

std::vector<ValueId> Builder::append(Step step, const std::vector<Value>& results) {
  for (const Value& result : results) {
    double elements = 1;
    for (const int64_t size : result.shape) elements *= static_cast<double>(size);
    require(elements <= kMostElements, op_name(step.op), " has an impossibly large output");
    step.outputs.push_back(static_cast<ValueId>(graph_.values.size()));
    graph_.values.push_back(result);
  }
  graph_.nodes.push_back({{std::move(step)}});
  return graph_.nodes.back().writes();
}

Graph Builder::finish(std::vector<ValueId> outputs) && {
  graph_.outputs = std::move(outputs);
  return std::move(graph_);
}

}  // namespace torch_accel::graph
