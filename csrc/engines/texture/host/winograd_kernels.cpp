// Winograd's method for 3x3 convs. The weights are transformed a few at a time, just before they
// are used. Their transform is four times their size, so reading it from memory would cost more.

#include "engines/texture/host/kernels.h"

#define HWY_TARGET_INCLUDE "engines/texture/host/winograd_kernels.cpp"
#include "cpu/dispatch.h"
#include "engines/texture/host/strips.h"

HWY_BEFORE_NAMESPACE();
namespace torch_accel::texture::host::HWY_NAMESPACE {
namespace {

constexpr int64_t kTaps = 9;
constexpr int64_t kChunk = kWidth == 16 ? 32 : 64;
constexpr int64_t kMostHeight = (kRegisters - 3) / kWinogradPanelVectors;

// The polynomials are taken at zero, at plus and minus these two, and at infinity. With the usual 1
// and 2 they would lose about four times as much to rounding.
constexpr float kNear = 0.625F;
constexpr float kFar = 1.5F;
constexpr float kNear2 = kNear * kNear;
constexpr float kFar2 = kFar * kFar;
// One over the product of a point's distances to the others. The way back pays these.
constexpr float kZeroScale = 1 / (kNear2 * kFar2);
constexpr float kNearScale = 1 / (2 * kNear2 * (kNear2 - kFar2));
constexpr float kFarScale = 1 / (2 * kFar2 * (kFar2 - kNear2));

using Line = Floats[kPatchSide];

HWY_INLINE Floats plus(Floats x, float factor, Floats y) { return hn::MulAdd(splat(factor), y, x); }
HWY_INLINE Floats minus(Floats x, float factor, Floats y) {
  return hn::NegMulAdd(splat(factor), y, x);
}

HWY_INLINE void transform_inputs(const Line& d, Line& v) {
  const Floats near_even = minus(d[4], kFar2, d[2]);
  const Floats near_odd = minus(d[3], kFar2, d[1]);
  const Floats far_even = minus(d[4], kNear2, d[2]);
  const Floats far_odd = minus(d[3], kNear2, d[1]);
  v[0] = plus(minus(d[4], kNear2 + kFar2, d[2]), kNear2 * kFar2, d[0]);
  v[1] = plus(near_even, kNear, near_odd);
  v[2] = minus(near_even, kNear, near_odd);
  v[3] = plus(far_even, kFar, far_odd);
  v[4] = minus(far_even, kFar, far_odd);
  v[5] = plus(minus(d[5], kNear2 + kFar2, d[3]), kNear2 * kFar2, d[1]);
}

HWY_INLINE void transform_products(const Line& m, Floats (&y)[kTileSide]) {
  const Floats near_even = m[1] + m[2];
  const Floats near_odd = m[1] - m[2];
  const Floats far_even = m[3] + m[4];
  const Floats far_odd = m[3] - m[4];
  y[0] = plus(plus(kZeroScale * m[0], kNearScale, near_even), kFarScale, far_even);
  y[1] = plus(kNearScale * kNear * near_odd, kFarScale * kFar, far_odd);
  y[2] = plus(kNearScale * kNear2 * near_even, kFarScale * kFar2, far_even);
  y[3] = plus(plus(m[5], kNearScale * kNear2 * kNear, near_odd), kFarScale * kFar2 * kFar, far_odd);
}

// The bits of magnitudes. As ints they have the same order, with NaN above infinity.
using Levels = hn::Vec<decltype(kInts)>;
HWY_INLINE Levels level_of(Floats x) { return hn::BitCast(kInts, fabs(x)); }
HWY_INLINE int32_t highest(Levels levels) { return hn::GetLane(hn::MaxOfLanes(kInts, levels)); }

// The transforms mix a tile's inputs, so each output gets rounding errors from all of them. These
// are the largest input, and that of the pixels under the four corner outputs. The window of each
// output holds one of those pixels.
HWY_INLINE bool is_even(Levels peaks, const Levels (&corners)[4]) {
  constexpr int32_t kDoubling = 1 << 23;
  constexpr int32_t kMostContrast = 3 * kDoubling;
  // From 2^64 on, the transforms could overflow where a direct sum does not.
  constexpr int32_t kHuge = (127 + 64) * kDoubling;
  const int32_t peak = highest(peaks);
  int32_t least = peak;
  for (const Levels& corner : corners) least = std::min(least, highest(corner));
  return peak < kHuge && (peak == 0 || (least > 0 && peak - least <= kMostContrast));
}

template <bool IsWhole>
HWY_INLINE Floats transform_vector(std::span<const float* const, kPoints> pixels, int64_t first,
                                   int64_t count, float* to, int64_t point_pitch) {
  Levels peak = hn::Zero(kInts);
  Line halfway[kPatchSide];
#pragma GCC unroll 1
  for (int64_t column = 0; column < kPatchSide; ++column) {
    Line in;
    TORCH_ACCEL_UNROLLED(row, kPatchSide) {
      in[row] = load_first(pixels[row * kPatchSide + column] + first, IsWhole ? kWidth : count);
    }
    TORCH_ACCEL_UNROLLED(row, kPatchSide) peak = hn::Max(peak, level_of(in[row]));
    transform_inputs(in, halfway[column]);
  }
#pragma GCC unroll 1
  for (int64_t row = 0; row < kPatchSide; ++row) {
    Line in;
    Line out;
    TORCH_ACCEL_UNROLLED(column, kPatchSide) in[column] = halfway[column][row];
    transform_inputs(in, out);
    TORCH_ACCEL_UNROLLED(column, kPatchSide) store(to + column * point_pitch, out[column]);
    to += kPatchSide * point_pitch;
  }
  return hn::BitCast(kFloats, peak);
}

bool transform(std::span<const float* const, kPoints> pixels, int64_t channels, graph::Pair size,
               const float* gains, Spectra to, int64_t tile) {
  Levels peaks = hn::Zero(kInts);
  Levels corners[4] = {peaks, peaks, peaks, peaks};
  for (int64_t first = 0; first < channels; first += kWidth) {
    const int64_t count = channels - first;
    float* spectrum =
        to.data + first / kChunk * kPoints * to.point_pitch + tile * kChunk + first % kChunk;
    const Floats peak =
        count >= kWidth ? transform_vector<true>(pixels, first, count, spectrum, to.point_pitch)
                        : transform_vector<false>(pixels, first, count, spectrum, to.point_pitch);
    peaks = hn::Max(peaks, level_of(peak * load_first(gains + first, count)));
    const Floats least_gains = load_first(gains + channels + first, count);
    TORCH_ACCEL_UNROLLED(i, 4) {
      const float* pixel =
          pixels[(i / 2 == 0 ? 1 : size[0]) * kPatchSide + (i % 2 == 0 ? 1 : size[1])];
      corners[i] = hn::Max(corners[i], level_of(load_first(pixel + first, count) * least_gains));
    }
  }
  return is_even(peaks, corners);
}

// A chunk of a panel's weights at the points of one row, as [point][input][Vectors]. The rows at zero
// and at infinity each take one row of the window as it is.
template <int64_t Vectors, bool IsPlain>
HWY_INLINE void transform_row(const float* weights, int64_t inputs, float point, float* to) {
  constexpr int64_t kPanel = Vectors * kWidth;
  for (int64_t k = 0; k < inputs; ++k, weights += kTaps * kPanel, to += kPanel) {
    TORCH_ACCEL_UNROLLED(v, Vectors) {
      Floats g[3];
      TORCH_ACCEL_UNROLLED(j, 3) {
        const float* top = weights + j * kPanel + v * kWidth;
        g[j] = IsPlain ? load(top) : plus(load(top), point, plus(load(top + 3 * kPanel), point, load(top + 6 * kPanel)));
      }
      const Floats near = plus(g[0], kNear2, g[2]);
      const Floats far = plus(g[0], kFar2, g[2]);
      const Line u = {g[0], plus(near, kNear, g[1]), minus(near, kNear, g[1]),
                      plus(far, kFar, g[1]), minus(far, kFar, g[1]), g[2]};
      TORCH_ACCEL_UNROLLED(j, kPatchSide) store(to + j * (kChunk + 1) * kPanel + v * kWidth, u[j]);
    }
  }
}

template <int64_t Vectors>
void transform_weights(const float* weights, int64_t inputs, int64_t row, float* to) {
  constexpr std::array kRowPoints{0.0F, kNear, -kNear, kFar, -kFar};
  if (row > 0 && row < std::ssize(kRowPoints)) return transform_row<Vectors, false>(weights, inputs, kRowPoints[row], to);
  transform_row<Vectors, true>(weights + (row == 0 ? 0 : 6 * Vectors * kWidth), inputs, 0, to);
}

struct Cursor {
  const float* spectra;
  const float* weights;
  float* products;
  int64_t inputs;
  bool is_first;
  uintptr_t ahead;
  uintptr_t ahead_step;
};

// Each strip fetches the next one's spectra and products, which follow its own.
template <int64_t Height, int64_t Vectors>
void multiply_strips(Cursor& at, int64_t strips) {
  constexpr int64_t kPanel = Vectors * kWidth;
  constexpr int64_t kLineFloats = 16;
  constexpr int64_t kSpectraStep = std::min(kLineFloats, Height + 1);
  constexpr int64_t kProductsStep = std::min(kLineFloats, (Height + 1) * kPanel / kChunk + 1);
  for (; strips > 0; --strips, at.spectra += Height * kChunk, at.products += Height * kPanel) {
    const float* spectra = at.spectra;
    const float* weights = at.weights;
    float* products = at.products;
    Floats sums[Height][Vectors];
    TORCH_ACCEL_UNROLLED(i, Height) TORCH_ACCEL_UNROLLED(v, Vectors) sums[i][v] = splat(0.0F);
    if (!at.is_first) {
      TORCH_ACCEL_UNROLLED(i, Height) {
        TORCH_ACCEL_UNROLLED(v, Vectors) sums[i][v] = load(products + i * kPanel + v * kWidth);
      }
    }
    uintptr_t ahead = at.ahead;
    const uintptr_t ahead_step = at.ahead_step;
    const float* next_spectra = spectra + Height * kChunk;
    const float* next_products = products + Height * kPanel;
    const float* end = spectra + at.inputs;
    do {
      Floats row[Vectors];
      TORCH_ACCEL_UNROLLED(v, Vectors) row[v] = load(weights + v * kWidth);
      weights += kPanel;
      fetch_ahead(ahead += ahead_step);
      __builtin_prefetch(std::exchange(next_spectra, next_spectra + kSpectraStep));
      __builtin_prefetch(std::exchange(next_products, next_products + kProductsStep));
      TORCH_ACCEL_UNROLLED(i, Height) {
        const Floats input = splat(spectra[i * kChunk]);
        TORCH_ACCEL_UNROLLED(v, Vectors) sums[i][v] = hn::MulAdd(input, row[v], sums[i][v]);
      }
    } while (++spectra != end);
    at.ahead = ahead;
    TORCH_ACCEL_UNROLLED(i, Height) {
      TORCH_ACCEL_UNROLLED(v, Vectors) store(products + i * kPanel + v * kWidth, sums[i][v]);
    }
  }
}

template <int64_t Vectors, int64_t... Less>
void multiply_panel(Spectra spectra, int64_t tiles, int64_t inputs, const float* weights,
                    Spectra products, std::integer_sequence<int64_t, Less...> /*heights*/) {
  static constexpr std::array kByHeight{multiply_strips<Less + 1, Vectors>...};
  constexpr int64_t kPanel = Vectors * kWidth;
  constexpr int64_t kPointFloats = (kChunk + 1) * kPanel;
  alignas(64) float transformed[kPatchSide * kPointFloats];
  const Strips strips(tiles, kByHeight.size());
  Cursor at{};
  at.ahead_step = kTaps * kPanel * sizeof(float) / (kPoints * strips.count) + 1;
  for (int64_t first = 0; first < inputs; first += kChunk) {
    at.inputs = std::min(kChunk, inputs - first);
    at.is_first = first == 0;
    const float* chunk = weights + first * kTaps * kPanel;
    at.ahead = reinterpret_cast<uintptr_t>(chunk + at.inputs * kTaps * kPanel);
    for (int64_t point = 0; point < kPoints; ++point, spectra.data += spectra.point_pitch) {
      const int64_t column = point % kPatchSide;
      if (column == 0)
        transform_weights<Vectors>(chunk, at.inputs, point / kPatchSide, transformed);
      at.spectra = spectra.data;
      at.weights = transformed + column * kPointFloats;
      at.products = products.data + point * products.point_pitch;
      if (strips.taller > 0) kByHeight[strips.height](at, strips.taller);
      kByHeight[strips.height - 1](at, strips.count - strips.taller);
    }
  }
}

void multiply(Spectra spectra, int64_t tiles, int64_t inputs, const float* weights, int64_t vectors,
              Spectra products) {
  constexpr std::make_integer_sequence<int64_t, kMostHeight> kHeights;
  if (vectors == 1) return multiply_panel<1>(spectra, tiles, inputs, weights, products, kHeights);
  multiply_panel<kWinogradPanelVectors>(spectra, tiles, inputs, weights, products, kHeights);
}

void transform_back(Spectra products, int64_t tile, const Finish& finish, const Image& addend,
                    const Image& y) {
  const int64_t channels = y.shape[kChannel];
  const int64_t columns = y.shape[kColumn];
  const int64_t step = y.strides[kColumn];
  const int64_t addend_step = addend.strides[kColumn];
  const float least = finish.least;
  const float most = finish.most;
  for (int64_t first = 0; first < channels; first += kWidth) {
    const int64_t count = channels - first;
    const VectorFinish scaled(finish, first, count);
    const float* from = products.data + tile * core::round_up(channels, kWidth) + first;
    Floats halfway[kPatchSide][kTileSide];
#pragma GCC unroll 1
    for (int64_t column = 0; column < kPatchSide; ++column, from += products.point_pitch) {
      Line in;
      TORCH_ACCEL_UNROLLED(row, kPatchSide)
      in[row] = load(from + row * kPatchSide * products.point_pitch);
      transform_products(in, halfway[column]);
    }
    for (int64_t row = 0; row < y.shape[kRow]; ++row) {
      Line in;
      Floats out[kTileSide];
      TORCH_ACCEL_UNROLLED(column, kPatchSide) in[column] = halfway[column][row];
      transform_products(in, out);
      float* to = y.at(0, row) + first;
      const float* added = addend.data == nullptr ? nullptr : addend.at(0, row) + first;
      TORCH_ACCEL_UNROLLED(column, kTileSide) {
        if (column == columns) break;
        Floats result = scaled(out[column]);
        if (added != nullptr) result += load_first(added + column * addend_step, count);
        store_first(to + column * step, clamped(result, least, most), count);
      }
    }
  }
}

void survey(const float* weights, int64_t inputs, int64_t vectors, FilterSurvey& found) {
  const int64_t panel = vectors * kWidth;
  const auto size_at = [&](int64_t input, int64_t tap, int64_t first) HWY_ATTR {
    return fabs(load(weights + (input * kTaps + tap) * panel + first));
  };
  for (int64_t first = 0; first < panel; first += kWidth) {
    Floats largest = splat(0.0F);
    Floats total = largest;
    Floats zeros = largest;
    for (int64_t input = 0; input < inputs; ++input) {
      TORCH_ACCEL_UNROLLED(tap, kTaps) {
        const Floats size = size_at(input, tap, first);
        largest = hn::Max(largest, size);
        total += size;
        zeros += truth(size == 0);
      }
    }
    store(&found.largest[first], largest);
    store(&found.total[first], total);
    store(&found.zeros[first], zeros);
    for (int64_t input = 0; input < inputs; ++input) {
      Floats own = splat(0.0F);
      TORCH_ACCEL_UNROLLED(tap, kTaps) own = hn::Max(own, size_at(input, tap, first));
      const Floats share = own / largest;
      const Floats least = hn::MinOfLanes(kFloats, where(largest == 0, splat(1.0F), share));
      const Floats most = hn::MaxOfLanes(kFloats, where(largest == 0, largest, share));
      found.least[input] = std::min(found.least[input], hn::GetLane(least));
      found.most[input] = std::max(found.most[input], hn::GetLane(most));
    }
  }
}

constexpr WinogradKernels kKernels{kChunk, survey, transform, multiply, transform_back};

}  // namespace
}  // namespace torch_accel::texture::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace torch_accel::texture::host {

const WinogradKernels& winograd_kernels(cpu::Isa isa) { return TORCH_ACCEL_FOR_ISA(isa, kKernels); }

}  // namespace torch_accel::texture::host
#endif
