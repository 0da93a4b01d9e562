#pragma once

#include <cstdint>

#if defined(__F16C__) && defined(__AVX2__)
#include <immintrin.h>
#endif
#ifdef TORCH_ACCEL_NEON
#include <arm_neon.h>
#endif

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
  using Ints = int32_t __attribute__((vector_size(16)));
  using Shorts = uint16_t __attribute__((vector_size(8)));
};
template <>
struct VectorTypes<8> {
  using Floats = float __attribute__((vector_size(32)));
  using Bits = uint32_t __attribute__((vector_size(32)));
  using Ints = int32_t __attribute__((vector_size(32)));
  using Shorts = uint16_t __attribute__((vector_size(16)));
};
template <>
struct VectorTypes<16> {
  using Floats = float __attribute__((vector_size(64)));
  using Bits = uint32_t __attribute__((vector_size(64)));
  using Ints = int32_t __attribute__((vector_size(64)));
  using Shorts = uint16_t __attribute__((vector_size(32)));
};

enum class Half : uint16_t {};
enum class BFloat16 : uint16_t {};

template <int Lanes>
struct Simd {
  using Floats = VectorTypes<Lanes>::Floats;
  using Bits = VectorTypes<Lanes>::Bits;
  using Ints = VectorTypes<Lanes>::Ints;
  using Shorts = VectorTypes<Lanes>::Shorts;
  using Four = VectorTypes<4>::Floats;

  static Floats from_bits(Bits bits) { return __builtin_bit_cast(Floats, bits); }
  static Bits to_bits(Floats value) { return __builtin_bit_cast(Bits, value); }
  static Floats splat(float value) { return value - Floats{}; }
  static void store(float* to, Floats value) { __builtin_memcpy(to, &value, sizeof(value)); }

  static Floats load(const float* from) { return read<Floats>(from); }
  static Floats load(const BFloat16* from) { return from_bits(widen(from) << 16); }

  static Floats load(const Half* from) {
#ifdef __AVX512F__
    if constexpr (Lanes == 16) return _mm512_maskz_cvtph_ps(0xffff, read<__m256i>(from));
#endif
#if defined(__F16C__) && defined(__AVX2__)
    if constexpr (Lanes == 8) return _mm256_cvtph_ps(read<__m128i>(from));
#endif
#ifdef TORCH_ACCEL_NEON
    if constexpr (Lanes == 4) return vcvt_f32_f16(read<float16x4_t>(from));
#endif
    const Bits half = widen(from);
    const Bits magnitude = half & 0x7fffU;
    const Bits normal = (magnitude << 13) + (112U << 23);
    // With an implicit 1 put in and subtracted again.
    const Bits subnormal = to_bits(from_bits(normal + (1U << 23)) - 0x1p-14F);
    const Bits finite = magnitude < 0x400U ? subnormal : normal;
    return from_bits((magnitude < 0x7c00U ? finite : normal | 0x7f800000U) | (half & 0x8000U)
                                                                                 << 16);
  }

  static Floats sqrt(Floats x) {
    float lanes[Lanes];
    store(lanes, x);
    for (float& lane : lanes) lane = __builtin_sqrtf(lane);
    return load(lanes);
  }

  // The sums of the lanes of a, b, c and d.
  static Four sum_each(Floats a, Floats b, Floats c, Floats d) {
    const auto pair_up = [](Four x, Four y) {
      return Four{x[0], y[0], x[1], y[1]} + Four{x[2], y[2], x[3], y[3]};
    };
    const Four ab = pair_up(fold(a), fold(b));
    const Four cd = pair_up(fold(c), fold(d));
    return Four{ab[0], ab[1], cd[0], cd[1]} + Four{ab[2], ab[3], cd[2], cd[3]};
  }

 private:
  template <typename Vector>
  static Vector read(const void* from) {
    Vector value;
    __builtin_memcpy(&value, from, sizeof(value));
    return value;
  }

  static Bits widen(const void* shorts) {
    // GCC would do it in two halves.
#ifdef __AVX512F__
    if constexpr (Lanes == 16) {
      return __builtin_bit_cast(Bits, _mm512_maskz_cvtepu16_epi32(0xffff, read<__m256i>(shorts)));
    }
#endif
#if defined(__F16C__) && defined(__AVX2__)
    if constexpr (Lanes == 8) {
      return __builtin_bit_cast(Bits, _mm256_cvtepu16_epi32(read<__m128i>(shorts)));
    }
#endif
    return __builtin_convertvector(read<Shorts>(shorts), Bits);
  }

  static Four fold(Floats value) {
    Four total{value[0], value[1], value[2], value[3]};
#pragma GCC unroll 4
    for (int i = 4; i < Lanes; i += 4)
      total += Four{value[i], value[i + 1], value[i + 2], value[i + 3]};
    return total;
  }
};

}  // namespace
}  // namespace torch_accel::pim
