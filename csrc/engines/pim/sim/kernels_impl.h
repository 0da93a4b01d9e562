#pragma once

#include "engines/pim/layout.h"
#include "engines/pim/sim/kernels.h"
#include "engines/pim/sim/preset.h"
#include "engines/pim/simd.h"

// float32 has over twice the digits of either format, so rounding its product or sum once more
// gives what an operation in the format would. No multiply may be fused with an add.

namespace torch_accel::pim::sim {
namespace {  // NOLINT(misc-anonymous-namespace-in-header): see simd.h.

template <int Width, typename Number>
class DeviceKernels {
 public:
  static void in_lanes(const uint16_t* bank, const float* x, int64_t inputs, float* results) {
    Floats sums[kLanes][kVectors] = {};
    for (int64_t k = 0; k < inputs; ++k) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        Floats& sum = sums[k & (kLanes - 1)][v];
        sum = rounded(sum + rounded(product(bank, x, k, v), Number{}), Number{});
      }
    }
    for (int v = 0; v < kVectors; ++v) {
      Floats total{};
      for (const auto& lane : sums) total += lane[v];
      V::store(results + v * Width, total);
    }
  }

  static void in_trees(const uint16_t* bank, const float* x, int64_t inputs, float* results) {
    Floats sums[kVectors] = {};
    const auto add_burst = [&](int64_t first, auto is_input) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        sums[v] += tree<kLanes>(
            first, [&](int64_t k) { return is_input(k) ? product(bank, x, k, v) : Floats{}; });
      }
    };
    const int64_t whole = inputs - inputs % kLanes;
    for (int64_t k = 0; k < whole; k += kLanes) add_burst(k, [](int64_t /*k*/) { return true; });
    if (whole < inputs) add_burst(whole, [&](int64_t k) { return k < inputs; });
    for (int v = 0; v < kVectors; ++v) V::store(results + v * Width, rounded(sums[v], Number{}));
  }

 private:
  using V = Simd<Width>;
  using Floats = V::Floats;
  using Bits = V::Bits;
  static constexpr int kVectors = kBankRows / Width;

  static Floats product(const uint16_t* bank, const float* x, int64_t k, int v) {
    return V::load(reinterpret_cast<const Number*>(bank) + k * kBankRows + v * Width) * x[k];
  }

  template <int Count, typename Term>
  [[gnu::always_inline]] static Floats tree(int64_t first, const Term& term) {
    if constexpr (Count == 1) {
      return term(first);
    } else {
      return tree<Count / 2>(first, term) + tree<Count / 2>(first + Count / 2, term);
    }
  }

  static Floats rounded(Floats x, BFloat16 /*format*/) {
    const Bits bits = V::to_bits(x);
    const Bits nearest = (bits + 0x7fffU + (bits >> 16 & 1U)) & 0xffff0000U;
    return (bits & 0x7fffffffU) > 0x7f800000U ? x : V::from_bits(nearest);
  }

  static Floats rounded(Floats x, Half /*format*/) {
#ifdef __AVX512F__
    if constexpr (Width == 16) {
      return _mm512_maskz_cvtph_ps(0xffff,
                                   _mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT));
    }
#endif
#if defined(__F16C__) && defined(__AVX2__)
    if constexpr (Width == 8) return _mm256_cvtph_ps(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#endif
#ifdef TORCH_ACCEL_NEON
    if constexpr (Width == 4) return vcvt_f32_f16(vcvt_f16_f32(x));
#endif
    // Beside 2^13 times its own power of two, a float's last place is that of a half.
    const Floats magnitude = V::from_bits(V::to_bits(x) & 0x7fffffffU);
    const Floats power = V::from_bits(V::to_bits(x) & 0x7f800000U);
    const Floats at_least_normal = power > 0x1p-14F ? power : V::splat(0x1p-14F);
    const Floats shifter = (power < 0x1p16F ? at_least_normal : V::splat(0x1p16F)) * 0x1p13F;
    // From 2^16 on, the first factor overflows.
    const Floats nearest = (magnitude + shifter - shifter) * 0x1p112F * 0x1p-112F;
    return V::from_bits(V::to_bits(nearest) | (V::to_bits(x) & 0x80000000U));
  }
};

template <int Width>
constexpr Kernels make_kernels() {
  using Halves = DeviceKernels<Width, Half>;
  using BFloats = DeviceKernels<Width, BFloat16>;
  return {{{Halves::in_lanes, BFloats::in_lanes}, {Halves::in_trees, BFloats::in_trees}}};
}

}  // namespace
}  // namespace torch_accel::pim::sim
