// Pools and upsampling.

#include <ATen/ops/adaptive_max_pool2d.h>
#include <ATen/ops/max_pool2d_with_indices.h>

#include "torch/trace/op_table.h"

namespace torch_accel::trace {
namespace {

using c10::IValue;
using graph::Op;
using graph::require;
using Mode = graph::UpsampleParams::Mode;

// Positions beyond this are not exact in a float.
constexpr double kLargestUpsampled = 1 << 24;

std::vector<graph::ValueId> planes(Tracer& tracer, const IValue& x, int64_t axes) {
  require(x.toTensor().dim() == axes + 2, "the input has no batch axis, or too many axes");
  return {tracer.value_of(x)};
}

// input, size, stride, padding
graph::Window pool_window(Arguments in, int64_t axes) {
  const graph::Pair size = window_term(in[1], axes, 1);
  const graph::Pair pad = window_term(in[3], axes, 0);
  return {size, in[2].toListRef().empty() ? size : window_term(in[2], axes, 1), {1, 1}, pad, pad};
}

// ..., dilation, ceil_mode
template <int64_t Axes>
Values max_pool(Tracer& tracer, Arguments in) {
  graph::PoolParams params{pool_window(in, Axes), in[5].toBool(), true, std::nullopt};
  params.window.dilation = window_term(in[4], Axes, 1);
  return tracer.emit(Op::kMaxPool2d, planes(tracer, in[0], Axes), params);
}

Values max_pool2d_with_indices(Tracer& tracer, Arguments in) {
  tracer.rename_next("max_pool2d");
  const IValue largest = max_pool<2>(tracer, in)[0];
  return with_indices(tracer, largest, in[0], [rest = in.slice(1).vec()](const at::Tensor& x) {
    return std::get<1>(at::max_pool2d_with_indices(x, rest[0].toIntVector(), rest[1].toIntVector(),
                                                   rest[2].toIntVector(), rest[3].toIntVector(),
                                                   rest[4].toBool()));
  });
}

// ..., ceil_mode, count_include_pad, and for two axes divisor_override
template <int64_t Axes>
Values avg_pool(Tracer& tracer, Arguments in) {
  const auto divisor = Axes == 2 ? in[6].toOptional<int64_t>() : std::nullopt;
  return tracer.emit(
      Op::kAvgPool2d, planes(tracer, in[0], Axes),
      graph::PoolParams{pool_window(in, Axes), in[4].toBool(), in[5].toBool(), divisor});
}

// input, output size
template <Op Kind, int64_t Axes>
Values adaptive_pool(Tracer& tracer, Arguments in) {
  return tracer.emit(Kind, planes(tracer, in[0], Axes), {}, {{in[1].toIntVector()}});
}

Values adaptive_max_pool2d(Tracer& tracer, Arguments in) {
  const IValue largest = adaptive_pool<Op::kAdaptiveMaxPool2d, 2>(tracer, in)[0];
  return with_indices(tracer, largest, in[0], [size = in[1].toIntVector()](const at::Tensor& x) {
    return std::get<1>(at::adaptive_max_pool2d(x, size));
  });
}

// As ATen's area_pixel_compute_scale. `factor` is zero if the caller gave none.
float step_of(bool aligns_corners, int64_t inputs, int64_t outputs, double factor) {
  const auto ratio = [](int64_t a, int64_t b) {
    return static_cast<float>(a) / static_cast<float>(b);
  };
  if (aligns_corners) return outputs > 1 ? ratio(inputs - 1, outputs - 1) : 0;
  const float step = factor > 0 ? static_cast<float>(1 / factor) : ratio(inputs, outputs);
  // At these two sizes, some of ATen's kernels ignore the factor and others do not.
  require(step == ratio(inputs, outputs) || (outputs != inputs && outputs != 2 * inputs),
          "the scale factor does not match the output size");
  return step;
}

// input, output size or None, align_corners unless it is nearest, scale factors or None
template <Mode Kind, int64_t Axes, bool Antialiases = false>
Values upsample(Tracer& tracer, Arguments in) {
  const auto operands = planes(tracer, in[0], Axes);
  const IValue& factors = in.back();
  const IValue& given = factors.isNone() ? in[1] : factors;
  require(in[1].isNone() != factors.isNone() && std::ssize(given.toListRef()) == Axes,
          "the upsampling needs either a size or a factor for each axis");
  graph::UpsampleParams params{Kind, {1, 1}, Kind >= Mode::kLinear && in[2].toBool(), Antialiases};
  graph::Shape size;
  for (int64_t axis = 0; axis < Axes; ++axis) {
    const int64_t inputs = in[0].toTensor().size(2 + axis);
    const double term = given.toListRef()[axis].toScalar().toDouble();
    const double outputs = factors.isNone() ? term : term * static_cast<double>(inputs);
    require(outputs >= 1 && std::max(outputs, static_cast<double>(inputs)) < kLargestUpsampled,
            "the upsampling has an unusual size");
    size.push_back(static_cast<int64_t>(outputs));
    params.steps.at(2 - Axes + axis) =
        step_of(params.aligns_corners, inputs, size.back(), factors.isNone() ? 0 : term);
  }
  return tracer.emit(Op::kUpsample, operands, params, {{size}});
}

// In 1-D, TorchScript picks the overload with a single factor where it knows that there is none.
template <Mode Kind>
Values to_length(Tracer& tracer, Arguments in) {
  require(in.back().isNone(), "the upsampling has both a size and a factor");
  return upsample<Kind, 1>(tracer, in);
}

// A scripted `interpolate` holds all its modes. With rows for them it does not end a region.
Values other_mode(Tracer& /*tracer*/, Arguments /*in*/) {
  throw graph::Unplannable("no engine has this kind of resampling");
}

constexpr auto kResamplingRows = std::to_array<OpRow>({
    {"max_pool1d", kPure, max_pool<1>},
    {"max_pool2d", kPure, max_pool<2>},
    {"max_pool2d_with_indices", kPure, max_pool2d_with_indices},
    {"avg_pool1d", kPure, avg_pool<1>},
    {"avg_pool2d", kPure, avg_pool<2>},
    {"adaptive_avg_pool1d", kPure, adaptive_pool<Op::kAdaptiveAvgPool2d, 1>},
    {"adaptive_avg_pool2d", kPure, adaptive_pool<Op::kAdaptiveAvgPool2d, 2>},
    {"adaptive_max_pool2d", kPure, adaptive_max_pool2d},
    {"upsample_nearest1d.vec", kPure, upsample<Mode::kNearest, 1>},
    {"upsample_nearest1d", kPure, to_length<Mode::kNearest>},
    {"upsample_nearest2d.vec", kPure, upsample<Mode::kNearest, 2>},
    {"upsample_linear1d.vec", kPure, upsample<Mode::kLinear, 1>},
    {"upsample_linear1d", kPure, to_length<Mode::kLinear>},
    {"upsample_bilinear2d.vec", kPure, upsample<Mode::kLinear, 2>},
    {"adaptive_avg_pool3d", kPure, other_mode},
    {"upsample_nearest3d.vec", kPure, other_mode},
    {"upsample_trilinear3d.vec", kPure, other_mode},
    {"upsample_bicubic2d.vec", kPure, upsample<Mode::kCubic, 2>},
    {"_upsample_nearest_exact1d.vec", kPure, upsample<Mode::kNearestExact, 1>},
    {"_upsample_nearest_exact1d", kPure, to_length<Mode::kNearestExact>},
    {"_upsample_nearest_exact2d.vec", kPure, upsample<Mode::kNearestExact, 2>},
    {"_upsample_nearest_exact3d.vec", kPure, other_mode},
    {"_upsample_bilinear2d_aa.vec", kPure, upsample<Mode::kLinear, 2, true>},
    {"_upsample_bicubic2d_aa.vec", kPure, upsample<Mode::kCubic, 2, true>},
    {"_upsample_lanczos2d_aa.vec", kPure, other_mode},
});

}  // namespace

std::span<const OpRow> resampling_rows() { return kResamplingRows; }

}  // namespace torch_accel::trace
