// Convs, matrix products and pools.

#include "trace/op_table.h"

namespace torch_accel::trace {
namespace {

using c10::IValue;
using graph::Op;
using graph::require;

// ATen lets one number stand for both axes.
graph::Pair pair(const IValue& list) {
  const std::vector<int64_t> numbers = list.toIntVector();
  require(numbers.size() == 1 || numbers.size() == 2, "a window is not two-dimensional");
  return {numbers.front(), numbers.back()};
}

// input, weight, bias, stride, padding, dilation
Values conv(Tracer& tracer, Arguments in, int64_t groups, int64_t axes) {
  const auto filter = in[1].toTensor().sizes();
  require(std::ssize(filter) == axes + 2 && (axes == 1 || axes == 2),
          "the conv has other axes than expected");
  const auto term = [&](const IValue& list, int64_t neutral) -> graph::Pair {
    if (axes == 2) return pair(list);
    require(list.toListRef().size() == 1, "a window is not one-dimensional");
    return {neutral, pair(list)[1]};
  };
  graph::Window window{{axes == 2 ? filter[2] : 1, filter.back()}, term(in[3], 1), term(in[5], 1)};
  if (!in[4].isString()) {
    window.pad_before = window.pad_after = term(in[4], 0);
  } else if (in[4].toStringRef() != "valid") {
    require(in[4].toStringRef() == "same" && window.stride == graph::Pair{1, 1},
            "the padding is invalid");
    for (const size_t axis : {0, 1}) {
      const int64_t total = window.span(axis) - 1;
      window.pad_before[axis] = total / 2;
      window.pad_after[axis] = total - total / 2;
    }
  }
  tracer.rename_next(axes == 2 ? "conv2d" : "conv1d");
  return tracer.emit(axes == 2 ? Op::kConv2d : Op::kConv1d, tracer.values_of(in.slice(0, 3)),
                     graph::ConvParams{window, groups});
}

// ..., groups
template <int64_t Axes>
Values fixed_conv(Tracer& tracer, Arguments in) {
  return conv(tracer, in, in[6].toInt(), Axes);
}

Values convolution_mode(Tracer& tracer, Arguments in) {
  return conv(tracer, in, in[6].toInt(), in[1].toTensor().dim() - 2);
}

// ..., transposed, output_padding, groups
Values convolution(Tracer& tracer, Arguments in) {
  require(!in[6].toBool(), "the conv is transposed");
  require(pair(in[7]) == graph::Pair{0, 0}, "the conv has an output padding");
  return conv(tracer, in, in[8].toInt(), in[1].toTensor().dim() - 2);
}

// input, weight, bias
Values linear(Tracer& tracer, Arguments in) {
  require(in[2].isNone() || !in[2].toTensor().defined() || in[2].toTensor().dim() == 1,
          "the bias is not a vector");
  return tracer.emit(Op::kMatMul, tracer.values_of(in), graph::MatMulParams{});
}

// The operand with more rows or columns plays the weights.
Values product(Tracer& tracer, const at::Tensor& a, const at::Tensor& b, const IValue& bias = {}) {
  const bool a_is_larger =
      a.dim() == 2 && (b.dim() == 1 || (b.dim() == 2 && a.size(0) > b.size(1)));
  require(a_is_larger || b.dim() == 2, "neither operand of the product is a matrix");
  if (!a_is_larger) {
    return tracer.emit(Op::kMatMul, tracer.values_of({a, b.t(), bias}), graph::MatMulParams{});
  }
  return tracer.emit(Op::kMatMul, tracer.values_of({b.t(), a, bias}),
                     graph::MatMulParams{b.dim() == 2});
}

Values matmul(Tracer& tracer, Arguments in) {
  return product(tracer, in[0].toTensor(), in[1].toTensor());
}

template <int64_t SecondRank>
Values ranked_product(Tracer& tracer, Arguments in) {
  require(in[0].toTensor().dim() == 2 && in[1].toTensor().dim() == SecondRank,
          "an operand has an unexpected number of axes");
  return matmul(tracer, in);
}

// bias, a, b, beta, alpha
template <int64_t SecondRank>
Values added_product(Tracer& tracer, Arguments in) {
  require(in[1].toTensor().dim() == 2 && in[2].toTensor().dim() == SecondRank,
          "an operand has an unexpected number of axes");
  require(number(in[3]) == 1 && number(in[4]) == 1, "the product has a beta or an alpha");
  return product(tracer, in[1].toTensor(), in[2].toTensor(), in[0]);
}

// input, size, stride, padding
graph::Window pool_window(Arguments in) {
  const graph::Pair size = pair(in[1]);
  return {size, in[2].toListRef().empty() ? size : pair(in[2]), {1, 1}, pair(in[3]), pair(in[3])};
}

// ..., dilation, ceil_mode
Values max_pool2d(Tracer& tracer, Arguments in) {
  graph::PoolParams params{pool_window(in), in[5].toBool(), true, std::nullopt};
  params.window.dilation = pair(in[4]);
  return tracer.emit(Op::kMaxPool2d, {tracer.value_of(in[0])}, params);
}

// ..., ceil_mode, count_include_pad, divisor_override
Values avg_pool2d(Tracer& tracer, Arguments in) {
  return tracer.emit(Op::kAvgPool2d, {tracer.value_of(in[0])},
                     graph::PoolParams{pool_window(in), in[4].toBool(), in[5].toBool(),
                                       in[6].toOptional<int64_t>()});
}

Values adaptive_avg_pool2d(Tracer& tracer, Arguments in) {
  return tracer.emit(Op::kAdaptiveAvgPool2d, {tracer.value_of(in[0])}, {}, {{in[1].toIntVector()}});
}

constexpr auto kPure = OpRow::Kind::kPure;

// A conv that has its rank in its arguments is listed as a conv2d.
constexpr auto kRows = std::to_array<OpRow>({
    {"conv1d", kPure, fixed_conv<1>, Op::kConv1d},
    {"conv1d.padding", kPure, fixed_conv<1>, Op::kConv1d},
    {"conv2d", kPure, fixed_conv<2>, Op::kConv2d},
    {"conv2d.padding", kPure, fixed_conv<2>, Op::kConv2d},
    {"_convolution_mode", kPure, convolution_mode, Op::kConv2d},
    {"convolution", kPure, convolution, Op::kConv2d},
    {"_convolution", kPure, convolution, Op::kConv2d},
    {"linear", kPure, linear, Op::kMatMul},
    {"matmul", kPure, matmul, Op::kMatMul},
    {"mm", kPure, ranked_product<2>, Op::kMatMul},
    {"mv", kPure, ranked_product<1>, Op::kMatMul},
    {"addmm", kPure, added_product<2>, Op::kMatMul},
    {"addmv", kPure, added_product<1>, Op::kMatMul},
    {"max_pool2d", kPure, max_pool2d},
    {"avg_pool2d", kPure, avg_pool2d},
    {"adaptive_avg_pool2d", kPure, adaptive_avg_pool2d},
});

}  // namespace

std::span<const OpRow> layer_rows() { return kRows; }

}  // namespace torch_accel::trace
