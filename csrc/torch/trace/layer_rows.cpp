// Convs, matrix products and attention.

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/SDPBackend.h>
#include <ATen/ops/_fused_sdp_choice_native.h>

#include <cmath>

#include "torch/trace/assembly.h"

namespace torch_accel::trace {
namespace {

using c10::IValue;
using graph::Op;
using graph::require;

// input, weight, bias, stride, padding, dilation. A transposed conv has an `output_padding`.
Values conv(Tracer& tracer, Arguments in, int64_t groups, int64_t axes,
            const IValue& output_padding = {}) {
  const auto filter = in[1].toTensor().sizes();
  require(std::ssize(filter) == axes + 2 && (axes == 1 || axes == 2),
          "the conv has other axes than expected");
  graph::Window window{{axes == 2 ? filter[2] : 1, filter.back()},
                       window_term(in[3], axes, 1),
                       window_term(in[5], axes, 1)};
  if (!in[4].isString()) {
    window.pad_before = window.pad_after = window_term(in[4], axes, 0);
  } else if (in[4].toStringRef() != "valid") {
    require(in[4].toStringRef() == "same" && window.stride == graph::Pair{1, 1},
            "the padding is invalid");
    for (const size_t axis : {0, 1}) {
      const int64_t total = window.span(axis) - 1;
      window.pad_before[axis] = total / 2;
      window.pad_after[axis] = total - total / 2;
    }
  }
  const bool transposed = !output_padding.isNone();
  for (size_t axis = 0; transposed && axis < 2; ++axis) {
    window.pad_after[axis] -= window_term(output_padding, axes, 0)[axis];
  }
  tracer.rename_next(core::concat(transposed ? "conv_transpose" : "conv", axes, "d"));
  return tracer.emit(axes == 2 ? Op::kConv2d : Op::kConv1d, tracer.values_of(in.slice(0, 3)),
                     graph::ConvParams{window, groups, transposed});
}

// As ATen runs an input without a batch axis.
Values as_batch_of_one(Tracer& tracer, const TableOp& op, Arguments in) {
  Values batched = in.vec();
  batched[0] = in[0].toTensor().unsqueeze(0);
  return {op(tracer, batched)[0].toTensor().squeeze(0)};
}

// input, weight, bias, stride, padding, output_padding, groups, dilation
template <int64_t Axes>
Values transposed_conv(Tracer& tracer, Arguments in) {
  if (in[0].toTensor().dim() == Axes + 1) {
    const auto op = find_op(core::concat("conv_transpose", Axes, "d"), Axes == 2 ? "input" : "");
    return as_batch_of_one(tracer, op.value(), in);
  }
  return conv(tracer, {in[0], in[1], in[2], in[3], in[4], in[7]}, in[6].toInt(), Axes, in[5]);
}

// ..., groups
template <int64_t Axes>
Values fixed_conv(Tracer& tracer, Arguments in) {
  if (in[0].toTensor().dim() == Axes + 1) {
    const auto op = find_op(core::concat("conv", Axes, "d"), in[4].isString() ? "padding" : "");
    return as_batch_of_one(tracer, op.value(), in);
  }
  return conv(tracer, in, in[6].toInt(), Axes);
}

Values convolution_mode(Tracer& tracer, Arguments in) {
  return conv(tracer, in, in[6].toInt(), in[1].toTensor().dim() - 2);
}

// ..., transposed, output_padding, groups
Values convolution(Tracer& tracer, Arguments in) {
  const bool transposed = in[6].toBool();
  require(transposed || window_term(in[7], 2, 0) == graph::Pair{0, 0},
          "the conv has an output padding");
  return conv(tracer, in, in[8].toInt(), in[1].toTensor().dim() - 2, transposed ? in[7] : IValue());
}

// input, weight, bias
Values linear(Tracer& tracer, Arguments in) {
  require(in[2].isNone() || !in[2].toTensor().defined() || in[2].toTensor().dim() == 1,
          "the bias is not a vector");
  return tracer.emit(Op::kMatMul, tracer.values_of(in), graph::MatMulParams{});
}

// Whether `b` looks like the weights of a layer, although `a` has more rows than it has columns.
bool keeps_its_roles(Tracer& tracer, const at::Tensor& a, const at::Tensor& b, const IValue& bias) {
  if (a.size(0) <= tracer.layer_rows() && b.stride(0) == 1 && b.stride(1) == b.size(0)) return true;
  const bool has_row_bias = bias.isTensor() && bias.toTensor().dim() == 1;
  return tracer.is_input(b) && (!tracer.is_input(a) || (has_row_bias && (tracer.takes_any_op() ||
                                                                         tracer.layer_rows() > 0)));
}

// Unless one is marked as a parameter, the operand with more rows or columns does.
bool first_plays_the_weights(Tracer& tracer, const at::Tensor& a, const at::Tensor& b,
                             const IValue& bias) {
  if (a.dim() != 2 || b.dim() != 2) return a.dim() == 2 && b.dim() == 1;
  if (tracer.is_marked(a) != tracer.is_marked(b)) return tracer.is_marked(a);
  return a.size(0) > b.size(1) && !keeps_its_roles(tracer, a, b, bias);
}

Values product(Tracer& tracer, const at::Tensor& a, const at::Tensor& b, const IValue& bias = {}) {
  if (!first_plays_the_weights(tracer, a, b, bias)) {
    require(b.dim() == 2, "neither operand of the product is a matrix");
    return tracer.emit(Op::kMatMul, tracer.values_of({a, b.t(), bias}), graph::MatMulParams{});
  }
  return tracer.emit(Op::kMatMul, tracer.values_of({b.t(), a, bias}),
                     graph::MatMulParams{b.dim() == 2});
}

Values matmul(Tracer& tracer, Arguments in) {
  if (in[0].toTensor().dim() > 2 && in[1].toTensor().dim() > 2)
    return tracer.emit(Op::kBatchedProduct, tracer.values_of(in));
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

Values bmm(Tracer& tracer, Arguments in) {
  const auto& [a, b] = std::tie(in[0].toTensor(), in[1].toTensor());
  require(a.dim() == 3 && b.dim() == 3 && a.size(0) == b.size(0), "the batches do not match");
  // A simulator keeps parameters resident, and takes all other batches for caches.
  constexpr int64_t kMostStackedWeights = 256;
  if (tracer.layer_rows() == 0 || !(tracer.is_marked(a) || tracer.is_marked(b)))
    return matmul(tracer, in);
  if (b.stride(0) == 0 && tracer.is_marked(b))
    return find_op("matmul", "").value()(tracer, {a, b.select(0, 0)});
  require(a.size(0) <= kMostStackedWeights, "it has over 256 matrices of weights");
  c10::List<at::Tensor> results;
  for (int64_t i = 0; i < a.size(0); ++i) {
    const Values one = find_op("mm", "").value()(tracer, {a.select(0, i), b.select(0, i)});
    results.push_back(one.front().toTensor());
  }
  return find_op("stack", "").value()(tracer, {results, 0});
}

// Its rules differ between versions, so ATen is asked. Throws if it has no kernel.
bool is_fused_in_aten(Tracer& tracer, Arguments in) {
  std::optional<at::Tensor> mask;
  if (const auto given = in[3].toOptional<at::Tensor>(); given && given->defined()) {
    if (tracer.requires_grad(*given)) {
      require(at::globalContext().userEnabledMathSDP(), "attention's kernels are switched off");
      return false;
    }
    // Only on the CPU are a mask's strides of no account, and placeholders are elsewhere.
    mask = at::detail::empty_meta(given->sizes(), given->scalar_type());
  }
  return at::native::_fused_sdp_choice_cpp(in[0].toTensor(), in[1].toTensor(), in[2].toTensor(),
                                           mask, 0, in[5].toBool(), std::nullopt, in[7].toBool()) !=
         static_cast<int64_t>(at::SDPBackend::math);
}

// query, key, value, mask, dropout, is_causal, scale, enable_gqa
Values attention(Tracer& tracer, Arguments in) {
  // Not Unplannable, which would make it an opaque step and draw random numbers for the dummies.
  if (in[4].toDouble() != 0)
    throw std::invalid_argument("attention's dropout is active; call eval()");
  const auto& [query, key, value] = std::tie(in[0].toTensor(), in[1].toTensor(), in[2].toTensor());
  const auto has_dense_rows = [](const at::Tensor& x) {
    return x.dim() > 2 && x.size(-1) > 1 && x.stride(-1) == 1;
  };
  require(has_dense_rows(query) && has_dense_rows(key) && has_dense_rows(value),
          "attention has an operand without dense rows");
  require(in[7].toBool() || query.size(-3) == key.size(-3), "attention's heads do not match");
  const float scale =
      in[6].isNone() ? static_cast<float>(1 / std::sqrt(query.size(-1))) : number(in[6]);
  // ATen's fused kernel lays the result out like the query, and its other way row by row.
  const bool is_fused = is_fused_in_aten(tracer, in);
  const graph::Shape strides = is_fused ? preserved_strides(query) : graph::Shape{};
  require(!is_fused || strides.back() == 1, "attention's query has an unusual layout");
  tracer.set_next_strides(strides);
  tracer.rename_next("attention");
  return tracer.emit(Op::kAttention, tracer.values_of(in.slice(0, 4)),
                     graph::AttentionParams{scale, in[5].toBool()});
}

// A conv that has its rank in its arguments is listed as a conv2d.
constexpr auto kLayerRows = std::to_array<OpRow>({
    {"conv1d", kPure, fixed_conv<1>, Op::kConv1d},
    {"conv1d.padding", kPure, fixed_conv<1>, Op::kConv1d},
    {"conv2d", kPure, fixed_conv<2>, Op::kConv2d},
    {"conv2d.padding", kPure, fixed_conv<2>, Op::kConv2d},
    {"conv_transpose1d", kPure, transposed_conv<1>, Op::kConv1d},
    {"conv_transpose2d.input", kPure, transposed_conv<2>, Op::kConv2d},
    {"_convolution_mode", kPure, convolution_mode, Op::kConv2d},
    {"convolution", kPure, convolution, Op::kConv2d},
    {"_convolution", kPure, convolution, Op::kConv2d},
    {"linear", kPure, linear, Op::kMatMul},
    {"matmul", kPure, matmul, Op::kMatMul},
    {"bmm", kPure, bmm},
    {"scaled_dot_product_attention", kPure, attention, Op::kAttention},
    {"mm", kPure, ranked_product<2>, Op::kMatMul},
    {"mv", kPure, ranked_product<1>, Op::kMatMul},
    {"addmm", kPure, added_product<2>, Op::kMatMul},
    {"addmv", kPure, added_product<1>, Op::kMatMul},
});

}  // namespace

std::span<const OpRow> layer_rows() { return kLayerRows; }

}  // namespace torch_accel::trace
