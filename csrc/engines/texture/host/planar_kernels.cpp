// Direct convs whose vectors run along a row of pixels. They leave no lane idle however few the
// channels are, and read and write planes as PyTorch has them.

#include "engines/texture/host/kernels.h"

#define HWY_TARGET_INCLUDE "engines/texture/host/planar_kernels.cpp"
#include "cpu/dispatch.h"
#include "engines/texture/host/strips.h"

HWY_BEFORE_NAMESPACE();
namespace torch_accel::texture::host::HWY_NAMESPACE {
namespace {

constexpr int64_t kMostChannels = kRegisters / 4;

// `count` floats of one row, in each of the first channels of `product`.
template <int64_t Channels, int64_t Vectors>
void multiply_strip(const PlanarProduct& product, const float* corner, float* to, int64_t count) {
  Floats sums[Channels][Vectors];
  TORCH_ACCEL_UNROLLED(i, Channels) TORCH_ACCEL_UNROLLED(v, Vectors) sums[i][v] = splat(0.0F);
  const float* weights = product.weights;
  const int64_t pitch = product.weight_pitch;
  const int64_t plane = product.y.strides[kChannel];
  for (const int32_t offset : product.offsets) {
    const float* first = in_a_register(corner + offset);
    Floats inputs[Vectors];
    TORCH_ACCEL_UNROLLED(v, Vectors) inputs[v] = load(first + v * kWidth);
    TORCH_ACCEL_UNROLLED(i, Channels) {
      const Floats weight = splat(weights[i]);
      TORCH_ACCEL_UNROLLED(v, Vectors) sums[i][v] = hn::MulAdd(inputs[v], weight, sums[i][v]);
    }
    weights += pitch;
  }
  const Finish finish = product.finish;
  TORCH_ACCEL_UNROLLED(i, Channels) {
    const Floats scale = splat(finish.scales == nullptr ? 1 : finish.scales[i]);
    const Floats shift = splat(finish.shifts == nullptr ? 0 : finish.shifts[i]);
    TORCH_ACCEL_UNROLLED(v, Vectors) {
      const Floats result =
          clamped(hn::MulAdd(sums[i][v], scale, shift), finish.least, finish.most);
      store_first(to + i * plane + v * kWidth, result,
                  v == Vectors - 1 ? count - v * kWidth : kWidth);
    }
  }
}

template <int64_t Channels, int64_t... Less>
void multiply_planes(const PlanarProduct& product,
                     std::integer_sequence<int64_t, Less...> /*widths*/) {
  static constexpr std::array kByWidth{multiply_strip<Channels, Less + 1>...};
  const Image& y = product.y;
  const int64_t columns = y.shape[kColumn];
  const Strips strips((columns + kWidth - 1) / kWidth, kByWidth.size());
  for (int64_t n = 0; n < y.shape[kBatch]; ++n) {
    for (int64_t row = 0; row < y.shape[kRow]; ++row) {
      for (int64_t strip = 0, column = 0; strip < strips.count; ++strip) {
        const int64_t vectors = strips.height + (strip < strips.taller ? 1 : 0);
        kByWidth[vectors - 1](product, product.corners.at(n, row) + column, y.at(n, row) + column,
                              columns - column);
        column += vectors * kWidth;
      }
    }
  }
}

// The channels go in blocks of falling powers of two.
template <int64_t Channels>
void multiply_blocks(PlanarProduct& rest) {
  while (rest.y.shape[kChannel] >= Channels && (Channels == 1 || !rest.is_depthwise)) {
    multiply_planes<Channels>(rest, std::make_integer_sequence<int64_t, Channels == 1 ? 6 : 3>());
    rest.y = rest.y.channels({Channels, rest.y.shape[kChannel]});
    rest.weights += Channels;
    if (rest.is_depthwise) rest.corners.data += rest.corners.strides[kChannel];
    if (rest.finish.scales != nullptr) rest.finish.scales += Channels;
    if (rest.finish.shifts != nullptr) rest.finish.shifts += Channels;
  }
  if constexpr (Channels > 1) multiply_blocks<Channels / 2>(rest);
}

constexpr PlanarKernels kKernels{
    [](PlanarProduct product) { multiply_blocks<kMostChannels>(product); }};

}  // namespace
}  // namespace torch_accel::texture::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace torch_accel::texture::host {

const PlanarKernels& planar_kernels(cpu::Isa isa) { return TORCH_ACCEL_FOR_ISA(isa, kKernels); }

}  // namespace torch_accel::texture::host
#endif
