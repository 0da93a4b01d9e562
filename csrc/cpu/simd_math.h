// Elementary functions, within a few units in the last place. A comparison with NaN is false, and
// each choice below is written so that NaN then stays.
#if defined(TORCH_ACCEL_CPU_SIMD_MATH_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TORCH_ACCEL_CPU_SIMD_MATH_H
#undef TORCH_ACCEL_CPU_SIMD_MATH_H
#else
#define TORCH_ACCEL_CPU_SIMD_MATH_H
#endif

#include <cmath>

#include "cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace torch_accel::cpu::HWY_NAMESPACE {

constexpr float kInfinity = __builtin_inff();
// Nothing beside 1, yet large enough that products are not subnormal, which is slow.
constexpr float kNegligibleExponent = -40;

// Only x86's own Max and Min give their second operand for NaN.
constexpr bool kKeepsNan = HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128;
HWY_INLINE Floats at_least(Floats x, float bound) {
  return kKeepsNan ? hn::Max(splat(bound), x) : where(x < bound, splat(bound), x);
}
HWY_INLINE Floats at_most(Floats x, float bound) {
  return kKeepsNan ? hn::Min(splat(bound), x) : where(x > bound, splat(bound), x);
}
HWY_INLINE Floats clamped(Floats x, float least, float most) {
  return at_most(at_least(x, least), most);
}
HWY_INLINE Floats larger(Floats x, Floats y) { return where(hn::Or(x > y, hn::IsNaN(x)), x, y); }
HWY_INLINE Floats smaller(Floats x, Floats y) { return where(hn::Or(x < y, hn::IsNaN(x)), x, y); }
HWY_INLINE Floats fabs(Floats x) { return hn::Abs(x); }
HWY_INLINE Floats sqrt(Floats x) { return hn::Sqrt(x); }
HWY_INLINE Floats hardsigmoid(Floats x) { return clamped(x * (1.0F / 6) + 0.5F, 0, 1); }
HWY_INLINE Floats truth(hn::Mask<decltype(kFloats)> holds) {
  return hn::IfThenElseZero(holds, splat(1.0F));
}

// e^x = 2^exponent * (1 + fraction)
struct Split {
  Bits exponent;
  Floats fraction;
};

HWY_INLINE Floats two_to(Bits exponent) {
  return from_bits(hn::ShiftLeft<23>(exponent + splat(127U)));
}

HWY_INLINE Split split(Floats x) {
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
  return {to_bits(shifted) - to_bits(splat(kRounder)), high * (z * z) + low};
}

HWY_INLINE Floats exp(Floats x) {
  // The power of two comes in two factors, so that it can overflow and underflow gradually.
  const Split e = split(clamped(x, -110, 89));
  const Bits half = hn::BitCast(kBits, hn::ShiftRight<1>(hn::BitCast(kInts, e.exponent)));
  return (1 + e.fraction) * two_to(half) * two_to(e.exponent - half);
}

// For x <= 0.
HWY_INLINE Floats expm1(Floats x) {
  const Split e = split(at_least(x, kNegligibleExponent));
  return two_to(e.exponent) * e.fraction + (two_to(e.exponent) - 1);
}

HWY_INLINE Floats sigmoid(Floats x) {
  // The upper bound makes the power infinite. Its last doubling is in the other factor, so that
  // it overflows no sooner than e^-x does.
  const Split e = split(clamped(hn::Neg(x), kNegligibleExponent, 89));
  return 1 / (1 + two_to(e.exponent - splat(1U)) * (2 + 2 * e.fraction));
}

// Through e^x - 1, which keeps the relative error small near zero.
HWY_INLINE Floats tanh(Floats x) {
  const Floats less_one = expm1(2 * (x | hn::SignBit(kFloats)));
  return hn::CopySign(less_one / (2 + less_one), x);
}

HWY_INLINE Floats log(Floats x) {
  const auto is_subnormal = x < 0x1p-126F;
  // x = m * 2^n, with m within a factor of sqrt(2) of 1.
  const Bits root_half = splat(0x3f3504f3U);
  const Bits bits = to_bits(where(is_subnormal, x * 0x1p24F, x)) - root_half;
  const Floats m = from_bits((bits & splat(0x7fffffU)) + root_half);
  const Floats n = hn::ConvertTo(kFloats, hn::ShiftRight<23>(hn::BitCast(kInts, bits))) -
                   hn::IfThenElseZero(is_subnormal, splat(24.0F));
  // log m = 2 atanh s
  const Floats s = (m - 1) / (m + 1);
  const Floats z = s * s;
  const Floats series = (((z * (2.0F / 9) + 2.0F / 7) * z + 2.0F / 5) * z + 2.0F / 3) * z + 2;
  const Floats result = where(x < kInfinity, n * 0.693147181F + s * series, x);
  return where(x < 0, splat(__builtin_nanf("")), where(x == 0, splat(-kInfinity), result));
}

HWY_INLINE Floats log1p(Floats x) {
  // The quotient makes up for the rounding of the sum.
  const Floats sum = 1 + x;
  return where(hn::Or(sum == 1, x == kInfinity), x, log(sum) * (x / (sum - 1)));
}

// Abramowitz and Stegun's 7.1.26, whose absolute error is under 1.5e-7.
HWY_INLINE Floats normal_cdf(Floats x) {
  const Floats t = 1 / (1 + 0.3275911F * 0.707106781F * fabs(x));
  const Floats series =
      ((((1.061405429F * t - 1.453152027F) * t + 1.421413741F) * t - 0.284496736F) * t +
       0.254829592F) *
      t;
  const Floats tail = 0.5F * series * exp(-0.5F * x * x);
  return where(x < 0, tail, 1 - tail);
}

// Near zero the Taylor series, which keeps the relative error small.
HWY_INLINE Floats erf(Floats x) {
  const Floats z = x * x;
  const Floats series =
      (((z * (1.0F / 216) - 1.0F / 42) * z + 0.1F) * z - 1.0F / 3) * z * 1.12837917F + 1.12837917F;
  return where(z < 0.16F, x * series, 2 * normal_cdf(1.41421356F * x) - 1);
}

// Of x plus so many right angles.
HWY_INLINE Floats turned_sine(Floats x, uint32_t quarters) {
  // Beyond this, reducing the angle takes more digits of pi.
  if (HWY_UNLIKELY(!hn::AllTrue(kFloats, fabs(x) < 8192))) {
    float lanes[kWidth];
    store(lanes, x);
    for (float& lane : lanes) lane = quarters == 0 ? std::sin(lane) : std::cos(lane);
    return load(lanes);
  }
  constexpr float kRounder = 0x1.8p23F;
  const Floats shifted = x * 0.636619772F + kRounder;
  const Floats n = shifted - kRounder;
  // A right angle in three parts, the first two short enough that their products are exact.
  const Floats r = ((x - n * 0x1.92p0F) - n * 0x1.fb4p-12F) - n * 0x1.4442d2p-24F;
  const Floats z = r * r;
  const Floats sine =
      (((z * (1.0F / 362880) - 1.0F / 5040) * z + 1.0F / 120) * z - 1.0F / 6) * z * r + r;
  const Floats cosine = (((z * (1.0F / 40320) - 1.0F / 720) * z + 1.0F / 24) * z - 0.5F) * z + 1;
  const Bits quadrant = to_bits(shifted) + splat(quarters);
  return where(hn::RebindMask(kFloats, hn::TestBit(quadrant, splat(1U))), cosine, sine) ^
         from_bits(hn::ShiftLeft<30>(quadrant & splat(2U)));
}
HWY_INLINE Floats sin(Floats x) { return turned_sine(x, 0); }
HWY_INLINE Floats cos(Floats x) { return turned_sine(x, 1); }

}  // namespace torch_accel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
