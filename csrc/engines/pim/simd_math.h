#pragma once

#include "engines/pim/simd.h"

namespace torch_accel::pim {
namespace {  // NOLINT(misc-anonymous-namespace-in-header): see simd.h.

// Elementary functions, within a few units in the last place. A comparison with NaN is false, and
// each choice below is written so that NaN then stays.
template <int Lanes>
class SimdMath {
  using V = Simd<Lanes>;
  using Floats = V::Floats;
  using Bits = V::Bits;

 public:
  static auto is_nan(Floats x) { return x != x; }  // NOLINT(misc-redundant-expression)
  static Floats at_least(Floats x, float bound) { return x < bound ? V::splat(bound) : x; }
  static Floats at_most(Floats x, float bound) { return x > bound ? V::splat(bound) : x; }
  static Floats abs(Floats x) { return V::from_bits(V::to_bits(x) & ~kSignBit); }

  static Floats exp(Floats x) {
    // The power of two comes in two factors, so that it can overflow and underflow gradually.
    const Split e = split(at_most(at_least(x, -110), 89));
    const Bits half =
        __builtin_bit_cast(Bits, __builtin_bit_cast(typename V::Ints, e.exponent) >> 1);
    return (1.0F + e.fraction) * two_to(half) * two_to(e.exponent - half);
  }

  // For x <= 0.
  static Floats expm1(Floats x) {
    const Split e = split(at_least(x, kNegligibleExponent));
    return two_to(e.exponent) * e.fraction + (two_to(e.exponent) - 1.0F);
  }

  static Floats sigmoid(Floats x) {
    // The upper bound makes the power infinite. Its last doubling is in the other factor, so that
    // it overflows no sooner than e^-x does.
    const Split e = split(at_most(at_least(-x, kNegligibleExponent), 89));
    return 1.0F / (1.0F + two_to(e.exponent - 1U) * (2.0F + 2.0F * e.fraction));
  }

  // Through e^x - 1, which keeps the relative error small near zero.
  static Floats tanh(Floats x) {
    const Floats less_one = expm1(2.0F * V::from_bits(V::to_bits(x) | kSignBit));
    return V::from_bits(V::to_bits(abs(less_one / (2.0F + less_one))) | (V::to_bits(x) & kSignBit));
  }

  static Floats log(Floats x) {
    const auto is_subnormal = x < 0x1p-126F;
    // x = m * 2^n, with m within a factor of sqrt(2) of 1.
    constexpr uint32_t kRootHalf = 0x3f3504f3;
    const Bits bits = V::to_bits(is_subnormal ? x * 0x1p24F : x) - kRootHalf;
    const Floats m = V::from_bits((bits & 0x7fffffU) + kRootHalf);
    const Floats n =
        __builtin_convertvector(__builtin_bit_cast(typename V::Ints, bits) >> 23, Floats) -
        (is_subnormal ? V::splat(24) : Floats{});
    // log m = 2 atanh s
    const Floats s = (m - 1.0F) / (m + 1.0F);
    const Floats z = s * s;
    const Floats series = (((z * (2.0F / 9) + 2.0F / 7) * z + 2.0F / 5) * z + 2.0F / 3) * z + 2.0F;
    Floats result = x < kInfinity ? n * 0.693147181F + s * series : x;
    result = x == 0.0F ? V::splat(-kInfinity) : result;
    return x < 0.0F ? V::splat(__builtin_nanf("")) : result;
  }

  static Floats log1p(Floats x) {
    // The quotient makes up for the rounding of the sum.
    const Floats sum = 1.0F + x;
    return ((sum == 1.0F) | (x == kInfinity)) ? x : log(sum) * (x / (sum - 1.0F));
  }

  // Abramowitz and Stegun's 7.1.26, whose absolute error is under 1.5e-7.
  static Floats normal_cdf(Floats x) {
    const Floats t = 1.0F / (1.0F + 0.3275911F * 0.707106781F * abs(x));
    const Floats series =
        ((((1.061405429F * t - 1.453152027F) * t + 1.421413741F) * t - 0.284496736F) * t +
         0.254829592F) *
        t;
    const Floats tail = 0.5F * series * exp(-0.5F * x * x);
    return x < 0.0F ? tail : 1.0F - tail;
  }

 private:
  static constexpr uint32_t kSignBit = 0x80000000U;
  static constexpr float kInfinity = __builtin_inff();
  // Nothing beside 1, yet large enough that products are not subnormal, which is slow.
  static constexpr float kNegligibleExponent = -40;

  // e^x = 2^exponent * (1 + fraction)
  struct Split {
    Bits exponent;
    Floats fraction;
  };

  static Floats two_to(Bits exponent) { return V::from_bits((exponent + 127U) << 23U); }

  static Split split(Floats x) {
    // Adding 1.5 * 2^23 rounds to an integer and leaves that in the low bits.
    constexpr float kRounder = 0x1.8p23F;
    const Floats shifted = x * 1.44269504F + kRounder;
    const Floats n = shifted - kRounder;
    // ln 2 in two parts, the first short enough that its product is exact.
    const Floats r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
    // The Taylor series to r^7 is within 6e-9 for |r| <= ln 2 / 2. In pairs, for a short chain.
    const Floats z = r * r;
    const Floats high = (r * (1.0F / 5040) + 1.0F / 720) * z + (r * (1.0F / 120) + 1.0F / 24);
    const Floats low = (r * (1.0F / 6) + 0.5F) * z + r;
    return {V::to_bits(shifted) - __builtin_bit_cast(uint32_t, kRounder), high * (z * z) + low};
  }
};

}  // namespace
}  // namespace torch_accel::pim
