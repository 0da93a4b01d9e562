#pragma once

#include <cstdint>

// Vector arithmetic in the compiler's own vector types, so one source serves every instruction
// set. It is compiled with different flags in different files; hence the unnamed namespace and no
// library templates, or the linker could give one file's instructions to another.

namespace torch_accel::pim {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// Spelled out, because GCC ignores a vector size that depends on a template parameter.
template <int Lanes>
struct VectorTypes;
template <>
struct VectorTypes<4> {
  using Floats = float __attribute__((vector_size(16)));
  using Bits = uint32_t __attribute__((vector_size(16)));
};
template <>
struct VectorTypes<8> {
  using Floats = float __attribute__((vector_size(32)));
  using Bits = uint32_t __attribute__((vector_size(32)));
};
template <>
struct VectorTypes<16> {
  using Floats = float __attribute__((vector_size(64)));
  using Bits = uint32_t __attribute__((vector_size(64)));
};

template <int Lanes>
struct Simd {
  using Floats = VectorTypes<Lanes>::Floats;
  using Bits = VectorTypes<Lanes>::Bits;

  static Floats load(const float* from) {
    Floats value;
    __builtin_memcpy(&value, from, sizeof(value));
    return value;
  }
  static void store(float* to, Floats value) { __builtin_memcpy(to, &value, sizeof(value)); }
  static Floats splat(float value) { return value - Floats{}; }

  static float sum(Floats value) {
    if constexpr (Lanes == 4) {
      return (value[0] + value[2]) + (value[1] + value[3]);
    } else {
      using Half = Simd<Lanes / 2>;
      const auto* lanes = reinterpret_cast<const float*>(&value);
      return Half::sum(Half::load(lanes) + Half::load(lanes + Lanes / 2));
    }
  }

  static Floats sigmoid(Floats x) {
    const Exponential e = exponential(-x);
    return 1.0F / (1.0F + e.scale * (1.0F + e.fraction));
  }

  // Through e^x - 1, which keeps the relative error small near zero.
  static Floats tanh(Floats x) {
    constexpr uint32_t kSignBit = 0x80000000U;
    const Bits bits = __builtin_bit_cast(Bits, x);
    const Exponential e = exponential(2.0F * __builtin_bit_cast(Floats, bits | kSignBit));
    const Floats less_one = e.scale * e.fraction + (e.scale - 1.0F);
    const Bits magnitude = __builtin_bit_cast(Bits, less_one / (2.0F + less_one)) & ~kSignBit;
    return __builtin_bit_cast(Floats, magnitude | (bits & kSignBit));
  }

 private:
  // e^x = scale * (1 + fraction)
  struct Exponential {
    Floats scale;
    Floats fraction;
  };

  static Exponential exponential(Floats x) {
    // The upper bound makes `scale` infinite; the lower one keeps products of it from being
    // subnormal, which is slow. Both comparisons are false for NaN, so it stays.
    x = x > 89.0F ? splat(89.0F) : x;
    x = x < -40.0F ? splat(-40.0F) : x;
    // Adding 1.5 * 2^23 rounds to an integer and leaves that in the low bits.
    constexpr float kRounder = 0x1.8p23F;
    const Floats shifted = x * 1.44269504F + kRounder;
    const Floats n = shifted - kRounder;
    // ln 2 in two parts, the first short enough that its product is exact.
    const Floats r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
    // The Taylor series to r^7 is within 6e-9 for |r| <= ln 2 / 2.
    Floats series = r * (1.0F / 5040) + 1.0F / 720;
    series = series * r + 1.0F / 120;
    series = series * r + 1.0F / 24;
    series = series * r + 1.0F / 6;
    series = series * r + 0.5F;
    const Bits exponent = (__builtin_bit_cast(Bits, shifted) + 127U) << 23U;
    return {__builtin_bit_cast(Floats, exponent), series * (r * r) + r};
  }
};

}  // namespace
}  // namespace torch_accel::pim
