// Activations and arithmetic.

#include <ATen/ExpandUtils.h>

#include <cmath>

#include "torch/trace/op_table.h"

namespace torch_accel::trace {
namespace {

using c10::IValue;
using graph::Function;
using graph::Op;
using graph::require;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Values map(Tracer& tracer, Arguments operands, graph::Mapping mapping) {
  return tracer.emit(Op::kMap, tracer.values_of(operands), mapping);
}

// Adding minus zero changes nothing, not even a zero's sign.
Values scale(Tracer& tracer, const IValue& x, float factor, float term = -0.0F) {
  return map(tracer, x, {Function::kAffine, factor, term});
}

template <Function Kind>
Values plain(Tracer& tracer, Arguments in) {
  return map(tracer, in, {Kind});
}

Values neg(Tracer& tracer, Arguments in) { return scale(tracer, in[0], -1); }

// a, b, alpha
template <int Sign>
Values add(Tracer& tracer, Arguments in) {
  if (!in[1].isTensor()) return scale(tracer, in[0], 1, Sign * number(in[2]) * number(in[1]));
  require(Sign > 0 || in[1].toTensor().scalar_type() != at::kBool, "a bool is subtracted");
  return map(tracer, in.slice(0, 2), {Function::kAdd, Sign * number(in[2])});
}

Values subtract_from(Tracer& tracer, Arguments in) {
  if (in[1].isTensor()) return add<-1>(tracer, {in[1], in[0], in[2]});
  return scale(tracer, in[0], -number(in[2]), number(in[1]));
}

Values times_number(Tracer& tracer, Arguments in) { return scale(tracer, in[0], number(in[1])); }

// Times its inverse, 41 / 41 would be just below 1. Only that of a power of two is exact.
Values by_number(Tracer& tracer, Arguments in) {
  const float divisor = number(in[1]);
  require(std::isnormal(1 / divisor), "the divisor is extreme");
  int exponent = 0;
  if (std::abs(std::frexp(divisor, &exponent)) == 0.5F) return scale(tracer, in[0], 1 / divisor);
  return map(tracer, in[0], {Function::kDivideBy, divisor});
}

Values power(Tracer& tracer, Arguments in) {
  const float exponent = number(in[1]);
  if (exponent == 2) return map(tracer, in[0], {Function::kSquare});
  if (exponent == 3) return map(tracer, in[0], {Function::kCube});
  if (exponent == 0.5F) return map(tracer, in[0], {Function::kSqrt});
  if (exponent == -0.5F) return map(tracer, in[0], {Function::kRsqrt});
  require(exponent == -1, "the exponent is not 2, 3, 0.5, -0.5 or -1");
  return map(tracer, in[0], {Function::kReciprocal});
}

// Base 0 stands for e.
template <int Base>
Values logarithm(Tracer& tracer, Arguments in) {
  return map(tracer, in, {Function::kLog, Base == 0 ? 1 : static_cast<float>(1 / std::log(Base))});
}

Values clamp(Tracer& tracer, Arguments in) {
  require(!in[1].isNone() || !in[2].isNone(), "clamp has no bound");
  return map(tracer, in[0],
             {Function::kClamp, in[1].isNone() ? -kInfinity : number(in[1]),
              in[2].isNone() ? kInfinity : number(in[2])});
}

Values clamp_min(Tracer& tracer, Arguments in) { return clamp(tracer, {in[0], in[1], {}}); }
Values clamp_max(Tracer& tracer, Arguments in) { return clamp(tracer, {in[0], {}, in[1]}); }
Values relu(Tracer& tracer, Arguments in) { return clamp_min(tracer, {in[0], 0}); }
Values relu6(Tracer& tracer, Arguments in) { return clamp(tracer, {in[0], 0, 6}); }

Values hardtanh(Tracer& tracer, Arguments in) {
  require(number(in[1]) <= number(in[2]), "hardtanh's bounds are in the wrong order");
  return clamp(tracer, in);
}

Values leaky_relu(Tracer& tracer, Arguments in) {
  return map(tracer, in[0], {Function::kLeakyRelu, number(in[1])});
}

// x, alpha, scale, input_scale
Values elu(Tracer& tracer, Arguments in) {
  require(number(in[2]) == 1 && number(in[3]) == 1, "the elu is scaled");
  return map(tracer, in[0], {Function::kElu, number(in[1])});
}

Values softplus(Tracer& tracer, Arguments in) {
  return map(tracer, in[0], {Function::kSoftplus, number(in[1]), number(in[2])});
}

Values gelu(Tracer& tracer, Arguments in) {
  const std::string& approximation = in[1].toStringRef();
  require(approximation == "none" || approximation == "tanh", "the gelu is of an unknown kind");
  return map(tracer, in[0], {approximation == "none" ? Function::kGelu : Function::kGeluTanh});
}

Values prelu(Tracer& tracer, Arguments in) {
  const at::Tensor& x = in[0].toTensor();
  const at::Tensor& slopes = in[1].toTensor();
  require(x.dim() > 0 && slopes.dim() == 1 &&
              (slopes.numel() == 1 || (x.dim() > 1 && slopes.numel() == x.size(1))),
          "prelu's slopes do not match its channels");
  graph::Shape shape(std::max<int64_t>(x.dim() - 1, 1), 1);
  shape.front() = slopes.numel();
  return map(tracer, {x, slopes.view(shape)}, {Function::kPrelu});
}

// x, axis
Values glu(Tracer& tracer, Arguments in) {
  const at::Tensor& x = in[0].toTensor();
  const int64_t axis = axis_of(in[1].toInt(), x.dim());
  const int64_t half = x.size(axis) / 2;
  require(x.size(axis) == 2 * half, "glu's axis has an odd length");
  return map(tracer, {x.narrow(axis, 0, half), x.narrow(axis, half, half)}, {Function::kGlu});
}

template <Function Kind>
Values compare(Tracer& tracer, Arguments in) {
  if (in[1].isTensor())
    return tracer.emit(Op::kCompare, tracer.values_of(in), graph::Mapping{Kind});
  return tracer.emit(Op::kCompare, tracer.values_of(in[0]), graph::Mapping{Kind, number(in[1])});
}

// condition, yes, no. One of the two may be a number.
Values where(Tracer& tracer, Arguments in) {
  std::vector<graph::ValueId> inputs{tracer.value_of(in[0])};
  graph::WhereParams params;
  for (const size_t choice : {0, 1}) {
    const IValue& given = in[1 + choice];
    inputs.push_back(given.isTensor() ? tracer.value_of(given) : graph::kAbsent);
    if (given.isTensor()) continue;
    // A double would promote a tensor without axes.
    require(in[2 - choice].toTensor().dim() > 0, "where has only scalars to choose from");
    params.constants.at(choice) = number(given);
  }
  return tracer.emit(Op::kWhere, inputs, params);
}

// x, condition, number
Values masked_fill(Tracer& tracer, Arguments in) {
  const at::Tensor& x = in[0].toTensor();
  require(at::is_expandable_to(in[1].toTensor().sizes(), x.sizes()),
          "the mask is larger than its tensor");
  tracer.set_next_strides(graph::row_major(x.sizes().vec()));
  return where(tracer, {in[1], in[2], in[0]});
}

// x, p, train
Values dropout(Tracer& /*tracer*/, Arguments in) {
  // Not Unplannable, which would make it an opaque step and draw random numbers for the dummies.
  const bool is_probability = in[1].toDouble() >= 0 && in[1].toDouble() <= 1;
  if ((in[2].toBool() && in[1].toDouble() > 0) || !is_probability) {
    throw std::invalid_argument("dropout is active; call eval()");
  }
  return {in[0]};
}

constexpr auto kPointwiseRows = std::to_array<OpRow>({
    {"add.Tensor", kPure, add<1>},
    {"add.Scalar", kPure, add<1>},
    {"sub.Tensor", kPure, add<-1>},
    {"sub.Scalar", kPure, add<-1>},
    {"rsub.Tensor", kPure, subtract_from},
    {"rsub.Scalar", kPure, subtract_from},
    {"mul.Tensor", kPure, plain<Function::kMultiply>},
    {"mul.Scalar", kPure, times_number},
    {"div.Tensor", kPure, plain<Function::kDivide>},
    {"div.Scalar", kPure, by_number},
    {"maximum", kPure, plain<Function::kMaximum>},
    {"max.other", kPure, plain<Function::kMaximum>},
    {"minimum", kPure, plain<Function::kMinimum>},
    {"min.other", kPure, plain<Function::kMinimum>},
    {"neg", kPure, neg},
    {"abs", kPure, plain<Function::kAbs>},
    {"square", kPure, plain<Function::kSquare>},
    {"sqrt", kPure, plain<Function::kSqrt>},
    {"rsqrt", kPure, plain<Function::kRsqrt>},
    {"reciprocal", kPure, plain<Function::kReciprocal>},
    {"pow.Tensor_Scalar", kPure, power},
    {"exp", kPure, plain<Function::kExp>},
    {"erf", kPure, plain<Function::kErf>},
    {"sin", kPure, plain<Function::kSin>},
    {"cos", kPure, plain<Function::kCos>},
    {"log", kPure, logarithm<0>},
    {"log2", kPure, logarithm<2>},
    {"log10", kPure, logarithm<10>},
    {"log1p", kPure, plain<Function::kLog1p>},
    {"clamp", kPure, clamp},
    {"clip", kPure, clamp},
    {"clamp_min", kPure, clamp_min},
    {"clamp_max", kPure, clamp_max},
    {"hardtanh", kPure, hardtanh},
    {"relu", kPure, relu},
    {"relu6", kPure, relu6},
    {"leaky_relu", kPure, leaky_relu},
    {"prelu", kPure, prelu},
    {"elu", kPure, elu},
    {"softplus", kPure, softplus},
    {"gelu", kPure, gelu},
    {"sigmoid", kPure, plain<Function::kSigmoid>},
    {"tanh", kPure, plain<Function::kTanh>},
    {"silu", kPure, plain<Function::kSilu>},
    {"hardsigmoid", kPure, plain<Function::kHardsigmoid>},
    {"hardswish", kPure, plain<Function::kHardswish>},
    {"mish", kPure, plain<Function::kMish>},
    {"glu", kPure, glu},
    {"gt.Tensor", kPure, compare<Function::kGreater>},
    {"gt.Scalar", kPure, compare<Function::kGreater>},
    {"ge.Tensor", kPure, compare<Function::kAtLeast>},
    {"ge.Scalar", kPure, compare<Function::kAtLeast>},
    {"lt.Tensor", kPure, compare<Function::kLess>},
    {"lt.Scalar", kPure, compare<Function::kLess>},
    {"le.Tensor", kPure, compare<Function::kAtMost>},
    {"le.Scalar", kPure, compare<Function::kAtMost>},
    {"eq.Tensor", kPure, compare<Function::kEqual>},
    {"eq.Scalar", kPure, compare<Function::kEqual>},
    {"ne.Tensor", kPure, compare<Function::kUnequal>},
    {"ne.Scalar", kPure, compare<Function::kUnequal>},
    {"where.self", kPure, where},
    {"where.ScalarSelf", kPure, where},
    {"where.ScalarOther", kPure, where},
    {"masked_fill.Scalar", kPure, masked_fill},
    {"dropout", kView, dropout},
    {"feature_dropout", kView, dropout},
});

}  // namespace

std::span<const OpRow> pointwise_rows() { return kPointwiseRows; }

}  // namespace torch_accel::trace
