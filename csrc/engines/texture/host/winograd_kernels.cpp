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
// A chunk of a panel's weights and one row of their transform fit the first-level cache together.
constexpr int64_t kChunk = 32;
constexpr int64_t kPanelVectors = kWidth == 16 ? 1 : 2;
constexpr int64_t kFewTiles = 4;
constexpr int64_t kMostHeight = std::min<int64_t>((kRegisters - 3) / kPanelVectors, 16);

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

// The rows of points at zero and at infinity each take one row of the window as it is.
constexpr std::array kRowPoints{0.0F, kNear, -kNear, kFar, -kFar, 0.0F};

// One vector of one input's weights, at the points of one row.
template <bool IsPlain>
HWY_INLINE void transform_weights(const float* top, int64_t tap_pitch, Floats point, Line& u) {
  Floats g[3];
  TORCH_ACCEL_UNROLLED(j, 3) {
    g[j] = load(top + j * tap_pitch);
    if (IsPlain) continue;
    const Floats below =
        hn::MulAdd(load(top + (6 + j) * tap_pitch), point, load(top + (3 + j) * tap_pitch));
    g[j] = hn::MulAdd(below, point, g[j]);
  }
  const Floats near = plus(g[0], kNear2, g[2]);
  const Floats far = plus(g[0], kFar2, g[2]);
  u[0] = g[0];
  u[1] = plus(near, kNear, g[1]);
  u[2] = minus(near, kNear, g[1]);
  u[3] = plus(far, kFar, g[1]);
  u[4] = minus(far, kFar, g[1]);
  u[5] = g[2];
}

// One chunk of the inputs, at the points of one row.
struct Row {
  Spectra spectra;
  Spectra products;
  int64_t tiles;
  const float* weights;
  int64_t inputs;
  float point;
  bool is_first;
  uintptr_t ahead;  // Into the next chunk's weights.
};

template <int64_t Count>
HWY_INLINE void load_sums(bool is_first, const float* from, Floats (&sums)[Count]) {
  TORCH_ACCEL_UNROLLED(i, Count) sums[i] = splat(0.0F);
  if (is_first) return;
  TORCH_ACCEL_UNROLLED(i, Count) sums[i] = load(from + i * kWidth);
}

template <int64_t Height, int64_t Vectors>
void multiply_strips(const Row& row, const float* transformed, const float* spectra,
                     float* products, int64_t strips, uintptr_t& next_ahead, uintptr_t ahead_step) {
  constexpr int64_t kPanel = Vectors * kWidth;
  uintptr_t ahead = next_ahead;
  for (; strips > 0; --strips, spectra += Height * kChunk, products += Height * kPanel) {
    Floats sums[Height * Vectors];
    load_sums(row.is_first, products, sums);
    const float* weights = transformed;
    const float* inputs = spectra;
    const float* end = spectra + row.inputs;
    do {
      Floats own[Vectors];
      TORCH_ACCEL_UNROLLED(v, Vectors) own[v] = load(weights + v * kWidth);
      weights += kPanel;
      fetch_ahead(ahead += ahead_step);
      TORCH_ACCEL_UNROLLED(i, Height * Vectors) {
        sums[i] = hn::MulAdd(splat(inputs[i / Vectors * kChunk]), own[i % Vectors], sums[i]);
      }
    } while (++inputs != end);
    TORCH_ACCEL_UNROLLED(i, Height * Vectors) store(products + i * kWidth, sums[i]);
  }
  next_ahead = ahead;
}

template <int64_t Vectors, int64_t... Less>
constexpr auto strips_by_height(std::integer_sequence<int64_t, Less...> /*heights*/) {
  return std::array{multiply_strips<Less + 1, Vectors>...};
}

// Many tiles share each transformed weight, from the first-level cache.
template <int64_t Vectors, bool IsPlain>
void multiply_many(Row& row, const Strips& strips) {
  static constexpr auto kByHeight =
      strips_by_height<Vectors>(std::make_integer_sequence<int64_t, kMostHeight>());
  constexpr int64_t kPanel = Vectors * kWidth;
  constexpr int64_t kPointFloats = (kChunk + 1) * kPanel;
  alignas(64) float transformed[kPatchSide * kPointFloats];
  const Floats point = splat(row.point);
  const float* weights = row.weights;
  for (float *to = transformed, *end = to + row.inputs * kPanel; to != end;
       to += kPanel, weights += kTaps * kPanel) {
    TORCH_ACCEL_UNROLLED(v, Vectors) {
      Line u;
      transform_weights<IsPlain>(weights + v * kWidth, kPanel, point, u);
      TORCH_ACCEL_UNROLLED(j, kPatchSide) store(to + j * kPointFloats + v * kWidth, u[j]);
    }
  }
  const uintptr_t step = static_cast<uint32_t>(kTaps * kPanel * sizeof(float) / kPoints - 1) /
                             static_cast<uint32_t>(strips.count) +
                         1;
  const int64_t rest = strips.taller * (strips.height + 1);
  for (int64_t column = 0; column < kPatchSide; ++column) {
    const float* own = transformed + column * kPointFloats;
    const float* spectra = row.spectra.data + column * row.spectra.point_pitch;
    float* products = row.products.data + column * row.products.point_pitch;
    if (strips.taller > 0)
      kByHeight[strips.height](row, own, spectra, products, strips.taller, row.ahead, step);
    kByHeight[strips.height - 1](row, own, spectra + rest * kChunk, products + rest * kPanel,
                                 strips.count - strips.taller, row.ahead, step);
  }
}

// The sums of a few tiles at all points of a row fit the registers, so the transformed weights need
// not leave those.
template <bool IsPlain>
void multiply_few(Row& row) {
  constexpr uintptr_t kStep = kTaps * kWidth * sizeof(float) / kPatchSide;
  Floats sums[kPatchSide][kFewTiles];
  const float* spectra[kPatchSide];
  TORCH_ACCEL_UNROLLED(j, kPatchSide) {
    load_sums(row.is_first, row.products.data + j * row.products.point_pitch, sums[j]);
    spectra[j] = row.spectra.data + j * row.spectra.point_pitch;
  }
  const Floats point = splat(row.point);
  uintptr_t ahead = row.ahead;
  for (const float *weights = row.weights, *end = weights + row.inputs * kTaps * kWidth;
       weights != end; weights += kTaps * kWidth) {
    Line u;
    transform_weights<IsPlain>(weights, kWidth, point, u);
    fetch_ahead(ahead += kStep / 2);
    fetch_ahead(ahead += kStep / 2);
    TORCH_ACCEL_UNROLLED(j, kPatchSide) {
      TORCH_ACCEL_UNROLLED(i, kFewTiles)
      sums[j][i] = hn::MulAdd(splat(spectra[j][i * kChunk]), u[j], sums[j][i]);
      spectra[j] = in_a_register(spectra[j] + 1);
    }
  }
  row.ahead = ahead;
  TORCH_ACCEL_UNROLLED(j, kPatchSide) {
    TORCH_ACCEL_UNROLLED(i, kFewTiles)
    store(row.products.data + j * row.products.point_pitch + i * kWidth, sums[j][i]);
  }
}

template <bool IsPlain>
HWY_INLINE void multiply_row(Row& row, const Strips& strips, int64_t vectors) {
  if constexpr (kPanelVectors == 1) {
    if (row.tiles == kFewTiles) return multiply_few<IsPlain>(row);
  }
  (vectors == 1 ? multiply_many<1, IsPlain> : multiply_many<kPanelVectors, IsPlain>)(row, strips);
}

void multiply(Spectra spectra, int64_t tiles, int64_t inputs, const float* weights, int64_t vectors,
              Spectra products) {
  const int64_t panel = vectors * kWidth;
  const Strips strips(tiles, kMostHeight);
  Row row{spectra, products, tiles, nullptr, 0, 0, true, 0};
  for (int64_t first = 0; first < inputs; first += kChunk, row.is_first = false) {
    const float* chunk = weights + first * kTaps * panel;
    row.inputs = std::min(kChunk, inputs - first);
    row.ahead = reinterpret_cast<uintptr_t>(chunk + row.inputs * kTaps * panel);
    for (int64_t i = 0; i < kPatchSide; ++i, row.spectra.data += kPatchSide * spectra.point_pitch) {
      row.products.data = products.data + i * kPatchSide * products.point_pitch;
      row.weights = chunk + (i == kPatchSide - 1 ? 6 * panel : 0);
      row.point = kRowPoints[i];
      row.point == 0 ? multiply_row<true>(row, strips, vectors)
                     : multiply_row<false>(row, strips, vectors);
    }
  }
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
        result = finish.is_hardswish ? result * hardsigmoid(result) : clamped(result, least, most);
        store_first(to + column * step, result, count);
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

constexpr WinogradKernels kKernels{kPanelVectors, kChunk,   survey,
                                   transform,     multiply, transform_back};

}  // namespace
}  // namespace torch_accel::texture::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace torch_accel::texture::host {

const WinogradKernels& winograd_kernels(cpu::Isa isa) { return TORCH_ACCEL_FOR_ISA(isa, kKernels); }

}  // namespace torch_accel::texture::host
#endif
