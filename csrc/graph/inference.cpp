#include "graph/inference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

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
    require(condition, step_.name, " ", problem);
  }

  // Lets the operands be half or bfloat16, if this one is.
  void allow_narrow_types(size_t index = 0) {
    if (is_narrow(any(index).type)) type_ = any(index).type;
  }

  // ATen refuses some constants that would overflow the type.
  void expect_in_range(float constant) const {
    const float largest = type_ == Type::kHalf ? 65504 : 0x1.fep127F;
    check(!is_narrow(type_) || std::isinf(constant) || std::abs(constant) <= largest,
          "has a constant that its type cannot hold");
  }

  [[nodiscard]] Type type() const { return type_; }

  [[nodiscard]] size_t count() const { return step_.inputs.size(); }
  [[nodiscard]] bool given(size_t index) const {
    return index < count() && step_.inputs[index] != kAbsent;
  }

  [[nodiscard]] const Value& any(size_t index) const {
    check(given(index), "lacks an operand");
    return graph_[step_.inputs[index]];
  }

  // With `may_differ`, of any of the engines' types.
  [[nodiscard]] const Value& floats(size_t index, bool may_differ = false) const {
    const Value& value = any(index);
    check((may_differ ? is_float(value.type) : value.type == type_) && !value.foreign,
          "has an operand that is not float32, or on another device");
    check(value.elements() > 0, "has an empty operand");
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
    if (given(index)) expect(index, shape);
  }

  [[nodiscard]] Shape broadcast(Shape shape, const Shape& other) const {
    shape.insert(shape.begin(), std::max(shape.size(), other.size()) - shape.size(), 1);
    auto size = shape.rbegin();
    for (auto theirs = other.rbegin(); theirs != other.rend(); ++theirs, ++size) {
      check(*size == *theirs || *size == 1 || *theirs == 1, "has shapes that do not broadcast");
      *size = std::max(*size, *theirs);
    }
    return shape;
  }

  void expect_broadcast_if_given(size_t index, const Shape& shape) const {
    check(!given(index) || broadcast(shape, floats(index).shape) == shape,
          "has a term larger than its result");
  }

  // Before any strides are computed from it.
  [[nodiscard]] Shape bounded(Shape shape) const {
    double elements = 1;
    for (const int64_t size : shape) elements *= static_cast<double>(size);
    check(elements <= kMostElements, "has an impossibly large output");
    return shape;
  }

  [[nodiscard]] Value result(const Shape& shape, bool channels_last = false) const {
    return {shape, image_strides(bounded(shape), channels_last), type_};
  }

 private:
  const Graph& graph_;
  const Step& step_;
  Type type_ = Type::kFloat32;
};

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

// The same for a transposed conv, where each input position spreads over a window.
Shape transposed_shape(const Operands& in, Shape shape, const Window& window) {
  for (const size_t axis : {0, 1}) {
    const int64_t stride = window.stride[axis];
    const int64_t dilation = window.dilation[axis];
    const int64_t before = window.pad_before[axis];
    const int64_t extra = before - window.pad_after[axis];
    const auto terms = {window.size[axis] - 1, stride - 1, dilation - 1, before, extra,
                        shape[2 + axis]};
    in.check(std::min(terms) >= 0 && std::max(terms) < kLargestWindowTerm &&
                 extra < std::max(stride, dilation),
             "has a size, stride, dilation or padding out of range");
    shape[2 + axis] = window.span(axis, shape[2 + axis]) - before - window.pad_after[axis];
    in.check(shape[2 + axis] > 0, "has a padding that leaves no output");
  }
  return shape;
}

Shape as_image(Shape shape) {
  if (shape.size() == 3) shape.insert(shape.begin() + 2, 1);
  return shape;
}

// The result with as many axes as `x`.
Value image_like(const Operands& in, const Value& x, Shape image, bool channels_last) {
  if (x.shape.size() == 3) image.erase(image.begin() + 2);
  return in.result(image, channels_last);
}

Value infer_conv(const Operands& in, const ConvParams& params, size_t rank) {
  const Value& x = in.ranked(0, rank);
  const Value& weight = in.ranked(1, rank);
  const auto& [window, groups, transposed] = params;
  const int64_t inputs = x.shape[1];
  in.check(groups > 0 && inputs % groups == 0 && weight.shape[0] % groups == 0,
           "has groups that do not divide its channels");
  const int64_t outputs = transposed ? weight.shape[1] * groups : weight.shape[0];
  const Shape filter{transposed ? inputs : outputs, (transposed ? outputs : inputs) / groups,
                     window.size[0], window.size[1]};
  in.check(as_image(weight.shape) == filter, "has a filter that does not match its input");
  in.expect_if_given(2, {outputs});
  Shape shape = transposed ? transposed_shape(in, as_image(x.shape), window)
                           : slide(in, as_image(x.shape), window, false);
  shape[1] = outputs;
  return image_like(in, x, shape, is_channels_last(x) || is_channels_last(weight));
}

const Value& planes_of(const Operands& in) {
  return in.ranked(0, in.any(0).shape.size() == 3 ? 3 : 4);
}

Value infer_pool(const Operands& in, const PoolParams& params) {
  const Value& x = planes_of(in);
  for (const size_t axis : {0, 1}) {
    in.check(params.window.pad_before[axis] <= params.window.size[axis] / 2,
             "pads by more than half a window");
  }
  in.check(params.divisor != 0, "has a zero divisor");
  return image_like(in, x, slide(in, as_image(x.shape), params.window, params.ceil_mode),
                    is_channels_last(x));
}

Value infer_resized(const Operands& in, const Shape& size) {
  const Value& x = planes_of(in);
  in.check(size.size() + 2 == x.shape.size() && size.front() > 0 && size.back() > 0,
           "has an unusual output size");
  return image_like(in, x, {x.shape[0], x.shape[1], size.front(), size.back()},
                    is_channels_last(x));
}

Value infer_batch_norm(const Operands& in, const NormParams& params) {
  const Value& x = in.floats(0);
  in.check(x.shape.size() >= 2, "has no channel axis");
  in.check(params.epsilon >= 0, "has a negative epsilon");
  for (const size_t affine : {1, 2}) in.expect_if_given(affine, {x.shape[1]});
  for (const size_t statistic : {3, 4}) in.expect(statistic, {x.shape[1]});
  return in.result(x.shape, is_channels_last(x));
}

Value infer_elementwise(const Operands& in, bool promotes = false) {
  std::optional<Type> type;
  Shape shape;
  std::vector<const Value*> operands;
  for (size_t i = 0; i < in.count(); ++i) {
    // A scalar of any real type leaves the type of a larger operand as it is.
    const bool is_scalar = in.count() == 2 && in.any(i).shape.empty() &&
                           in.any(i).type < Type::kBool && !in.any(1 - i).shape.empty();
    operands.push_back(is_scalar ? &in.any(i) : &in.floats(i, promotes));
    shape = in.broadcast(shape, operands.back()->shape);
    if (!is_scalar)
      type = type.value_or(in.any(i).type) == in.any(i).type ? in.any(i).type : Type::kFloat32;
  }
  return {shape, elementwise_strides(in.bounded(shape), operands), type.value_or(Type::kFloat32)};
}

Value infer_map(Operands in, const Mapping& mapping) {
  in.allow_narrow_types(in.any(0).shape.empty() ? in.count() - 1 : 0);
  in.expect_in_range(mapping.a);
  in.expect_in_range(mapping.b);
  return infer_elementwise(
      in, mapping.function >= Function::kAdd && mapping.function <= Function::kMinimum);
}

Value infer_compare(const Operands& in) {
  Value result = infer_elementwise(in);
  result.type = Type::kBool;
  return result;
}

Value infer_where(Operands in, const WhereParams& params) {
  in.allow_narrow_types(in.given(1) ? 1 : 2);
  for (const float constant : params.constants) in.expect_in_range(constant);
  const Value& condition = in.any(0);
  in.check(condition.type == Type::kBool && !condition.foreign && condition.elements() > 0,
           "has an unusual condition");
  Shape shape = condition.shape;
  std::vector<const Value*> operands{&condition};
  for (const size_t choice : {1, 2}) {
    if (!in.given(choice)) continue;
    operands.push_back(&in.floats(choice));
    shape = in.broadcast(shape, operands.back()->shape);
  }
  return {shape, elementwise_strides(in.bounded(shape), operands), in.type()};
}

// The batch size, after checking that x has the axes of its form.
int64_t batch_of(const Operands& in, const RecurrentParams& params) {
  using Form = RecurrentParams::Form;
  if (params.form == Form::kCell) return in.ranked(0, 2).shape[0];
  if (params.form != Form::kPacked) {
    return in.ranked(0, 3).shape[params.form == Form::kBatchFirst ? 0 : 1];
  }
  const Shape& sizes = params.batch_sizes;
  const int64_t rows = in.ranked(0, 2).shape[0];
  in.check(!sizes.empty() && std::ranges::is_sorted(sizes, std::greater<>()) && sizes.back() > 0 &&
               sizes.front() <= rows && std::reduce(sizes.begin(), sizes.end()) == rows,
           "has batch sizes that do not fit its input");
  return sizes.front();
}

std::vector<Value> infer_recurrent(Operands in, const RecurrentParams& params) {
  in.allow_narrow_types();
  const bool is_cell = params.form == RecurrentParams::Form::kCell;
  const bool is_lstm = params.cell == Cell::kLstm;
  const int64_t batch = batch_of(in, params);
  const int64_t sweeps = params.layers * params.directions;
  const auto state = [&](int64_t size) {
    return is_cell ? Shape{batch, size} : Shape{sweeps, batch, size};
  };
  const int64_t outputs = in.ranked(1, is_cell ? 2 : 3).shape.back();
  const int64_t hidden = is_lstm ? in.ranked(2, is_cell ? 2 : 3).shape.back() : outputs;
  in.expect(1, state(outputs));
  if (is_lstm) in.expect(2, state(hidden));

  const int64_t rows = gates_of(params.cell) * hidden;
  Shape y = in.any(0).shape;
  for (int64_t sweep = 0; sweep < sweeps; ++sweep) {
    const int64_t inputs = sweep < params.directions ? y.back() : outputs * params.directions;
    in.expect(sweep_input(sweep, kInputWeights), {rows, inputs});
    in.expect(sweep_input(sweep, kHiddenWeights), {rows, outputs});
    in.expect_if_given(sweep_input(sweep, kInputBias), {rows});
    in.expect_if_given(sweep_input(sweep, kHiddenBias), {rows});
    // ATen, too, tells a projection by the sizes of the states.
    in.check(in.given(sweep_input(sweep, kProjection)) == (outputs != hidden),
             "has states that do not match its weights");
    in.expect_if_given(sweep_input(sweep, kProjection), {outputs, hidden});
  }

  y.back() = outputs * params.directions;
  std::vector<Value> results;
  if (!is_cell) results.push_back(in.result(y));
  if (params.form == RecurrentParams::Form::kBatchFirst) {
    results.front().strides = strides_in_order(y, Shape{1, 0, 2});
  }
  results.push_back(in.result(state(outputs)));
  if (is_lstm) results.push_back(in.result(state(hidden)));
  return results;
}

Value infer_matmul(Operands in, const MatMulParams& params) {
  in.allow_narrow_types();
  Shape shape = in.floats(0).shape;
  const Shape& weight = in.ranked(1, 2).shape;
  in.check(!shape.empty() && shape.back() == weight[1], "has shapes that cannot be multiplied");
  shape.back() = weight[0];
  if (params.transposes_result) shape = {weight[0], in.ranked(0, 2).shape[0]};
  in.expect_broadcast_if_given(2, shape);
  return in.result(shape);
}

Value infer_batched_product(Operands in) {
  in.allow_narrow_types();
  const Shape& a = in.floats(0).shape;
  const Shape& b = in.floats(1).shape;
  in.check(a.size() > 2 && b.size() > 2 && a.back() == b[b.size() - 2],
           "has shapes that cannot be multiplied");
  Shape shape = in.broadcast({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  shape.insert(shape.end(), {a[a.size() - 2], b.back()});
  return in.result(shape);
}

Value infer_attention(Operands in, const AttentionParams& params) {
  in.allow_narrow_types();
  Shape shape = in.floats(0).shape;
  const size_t rank = shape.size();
  in.check(rank == 3 || rank == 4, "has an operand with an unexpected number of axes");
  const Shape& key = in.ranked(1, rank).shape;
  const Shape& value = in.ranked(2, rank).shape;
  in.check(std::equal(key.begin(), key.end() - 1, value.begin()) && key.back() == shape.back() &&
               shape[rank - 3] % key[rank - 3] == 0 && (rank == 3 || key[0] == shape[0]),
           "has operands whose shapes do not match");
  if (in.given(3)) {
    const Value& mask = in.any(3);
    shape.back() = key[rank - 2];
    in.check(!params.is_causal && !mask.foreign && mask.shape.size() > 1 && mask.elements() > 0 &&
                 (mask.type == Type::kBool || mask.type == in.type()) &&
                 in.broadcast(shape, mask.shape) == shape,
             "has an unusual mask");
  }
  shape.back() = value.back();
  return in.result(shape);
}

Value infer_gather(Operands in) {
  in.allow_narrow_types();
  const Value& indices = in.any(1);
  in.check(indices.type == Type::kInt64 && !indices.foreign && indices.elements() > 0,
           "has unusual indices");
  Shape shape = indices.shape;
  shape.push_back(in.ranked(0, 2).shape[1]);
  return in.result(shape);
}

Value infer_assemble(const Operands& in, const AssembleParams& params, Value result) {
  in.check(is_float(result.type) && !result.foreign, "gives another type or device");
  in.check(!params.background || result.type == Type::kFloat32, "fills another type than float32");
  in.check(std::ranges::all_of(result.shape, [](int64_t size) { return size > 0; }),
           "has an empty output");
  if (result.strides.empty()) result.strides = row_major(in.bounded(result.shape));
  for (size_t i = 0; i < in.count(); ++i) {
    const Shape& shape = in.floats(i, true).shape;
    const auto& [offset, strides] = params.places.at(i);
    int64_t lowest = offset;
    int64_t highest = offset;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      (strides.at(axis) < 0 ? lowest : highest) += (shape[axis] - 1) * strides[axis];
    }
    in.check(lowest >= 0 && highest < result.elements(), "has a piece outside its result");
  }
  return result;
}

Value infer_reduce(Operands in, const ReduceParams& params) {
  in.allow_narrow_types();
  const Shape& x = in.ranked(0, params.axes.size()).shape;
  Shape shape;
  for (size_t axis = 0; axis < x.size(); ++axis) {
    if (!params.axes[axis] || params.keeps_axes) shape.push_back(params.axes[axis] ? 1 : x[axis]);
  }
  return in.result(shape);
}

Value infer_normalize(Operands in, const NormParams& params) {
  in.allow_narrow_types();
  const Value& x = in.floats(0);
  in.check(params.length > 0 && x.elements() % params.length == 0, "does not divide its input");
  for (const size_t affine : {1, 2}) in.expect_broadcast_if_given(affine, x.shape);
  return in.result(x.shape);
}

Value infer_softmax(Operands in, const SoftmaxParams& params, const std::vector<Value>& declared) {
  in.allow_narrow_types();
  const Shape& shape = in.floats(0).shape;
  in.check(params.axis >= 0 && params.axis < std::ssize(shape), "has no such axis");
  return {shape, row_major(shape), declared.empty() ? in.type() : declared.front().type};
}

}  // namespace

std::vector<Value> infer(const Graph& graph, const Step& step, const std::vector<Value>& declared) {
  const Operands in(graph, step);
  switch (step.op) {
    case Op::kConv2d:
    case Op::kConv1d:
      return {infer_conv(in, std::get<ConvParams>(step.params), step.op == Op::kConv2d ? 4 : 3)};
    case Op::kBatchNorm:
      return {infer_batch_norm(in, std::get<NormParams>(step.params))};
    case Op::kMap:
      return {infer_map(in, std::get<Mapping>(step.params))};
    case Op::kMaxPool2d:
    case Op::kAvgPool2d:
      return {infer_pool(in, std::get<PoolParams>(step.params))};
    case Op::kAdaptiveAvgPool2d:
    case Op::kAdaptiveMaxPool2d:
    case Op::kUpsample:
      return {infer_resized(in, declared.at(0).shape)};
    case Op::kRecurrent:
      return infer_recurrent(in, std::get<RecurrentParams>(step.params));
    case Op::kMatMul:
      return {infer_matmul(in, std::get<MatMulParams>(step.params))};
    case Op::kAssemble:
      return {infer_assemble(in, std::get<AssembleParams>(step.params), declared.at(0))};
    case Op::kReduce:
      return {infer_reduce(in, std::get<ReduceParams>(step.params))};
    case Op::kNormalize:
      return {infer_normalize(in, std::get<NormParams>(step.params))};
    case Op::kSoftmax:
      return {infer_softmax(in, std::get<SoftmaxParams>(step.params), declared)};
    case Op::kCompare:
      return {infer_compare(in)};
    case Op::kWhere:
      return {infer_where(in, std::get<WhereParams>(step.params))};
    case Op::kBatchedProduct:
      return {infer_batched_product(in)};
    case Op::kAttention:
      return {infer_attention(in, std::get<AttentionParams>(step.params))};
    case Op::kGather:
      return {infer_gather(in)};
    case Op::kOpaque:
      break;
  }
  return declared;
}

}  // namespace torch_accel::graph
