// Highway's widest vector of floats, with helpers. Included once per instruction set (dispatch.h).
#if defined(TORCH_ACCEL_CPU_SIMD_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TORCH_ACCEL_CPU_SIMD_H
#undef TORCH_ACCEL_CPU_SIMD_H
#else
#define TORCH_ACCEL_CPU_SIMD_H
#endif

// clang-format off
#include "cpu/dispatch.h"
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace torch_accel::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Half = hwy::float16_t;
using BFloat16 = hwy::bfloat16_t;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<uint32_t> kBits;
constexpr hn::ScalableTag<int32_t> kInts;
constexpr int kWidth = hn::MaxLanes(kFloats);
constexpr int kRegisters = HWY_ARCH_ARM_A64 || HWY_TARGET == HWY_AVX3 ? 32 : 16;
using Floats = hn::Vec<decltype(kFloats)>;
using Bits = hn::Vec<decltype(kBits)>;

// Elsewhere Highway converts halves in software, which loses infinity and NaN and does not round.
constexpr bool kConvertsHalves =
    HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Bits splat(uint32_t value) { return hn::Set(kBits, value); }
HWY_INLINE Floats from_bits(Bits bits) { return hn::BitCast(kFloats, bits); }
HWY_INLINE Bits to_bits(Floats value) { return hn::BitCast(kBits, value); }
HWY_INLINE void store(float* to, Floats value) { hn::StoreU(value, kFloats, to); }
HWY_INLINE Floats where(hn::Mask<decltype(kFloats)> holds, Floats yes, Floats no) {
  return hn::IfThenElse(holds, yes, no);
}

// A number stands for a vector of it, as in OpenCL C.
#define TORCH_ACCEL_MIXED(op)                                              \
  HWY_INLINE auto operator op(Floats x, float y) { return x op splat(y); } \
  HWY_INLINE auto operator op(float x, Floats y) { return splat(x) op y; }
// clang-format off
TORCH_ACCEL_MIXED(+); TORCH_ACCEL_MIXED(-); TORCH_ACCEL_MIXED(*); TORCH_ACCEL_MIXED(/);
TORCH_ACCEL_MIXED(<); TORCH_ACCEL_MIXED(>); TORCH_ACCEL_MIXED(==);
// clang-format on
#undef TORCH_ACCEL_MIXED

// Floats, halves or bfloat16s, exactly.
template <typename Number, typename Tag = hn::ScalableTag<float>>
HWY_INLINE hn::Vec<Tag> load(const Number* from, Tag floats = {}) {
  if constexpr (std::is_same_v<Number, float>) {
    return hn::LoadU(floats, from);
  } else if constexpr (std::is_same_v<Number, BFloat16> || kConvertsHalves) {
    return hn::PromoteTo(floats, hn::LoadU(hn::Rebind<Number, Tag>(), from));
  } else {
    const hn::RebindToUnsigned<Tag> bits;
    const auto half = hn::PromoteTo(
        bits, hn::LoadU(hn::Rebind<uint16_t, Tag>(), reinterpret_cast<const uint16_t*>(from)));
    const auto magnitude = half & hn::Set(bits, 0x7fff);
    const auto normal =
        hn::BitCast(floats, hn::ShiftLeft<13>(magnitude) + hn::Set(bits, 112U << 23));
    const auto least_normal = hn::Set(floats, 0x1p-14F);
    // With an implicit 1 put in and subtracted again.
    const auto finite =
        hn::IfThenElse(normal < least_normal, normal + normal - least_normal, normal);
    const auto infinity = hn::IfThenZeroElse(normal < hn::Set(floats, 0x1p16F), hn::Inf(floats));
    return finite | infinity | hn::BitCast(floats, hn::ShiftLeft<16>(half ^ magnitude));
  }
}

// Elsewhere Highway's masked accesses touch the whole vector.
constexpr bool kMasksMemory = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;

// These two touch no more than `count` floats. The other lanes read as zero.
HWY_INLINE Floats load_first(const float* from, int64_t count) {
  if (HWY_LIKELY(count >= kWidth)) return load(from);
  if constexpr (kMasksMemory) return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, from);
  float lanes[kWidth]{};
  for (int lane = 0; lane < kWidth - 1; ++lane) lanes[lane] = lane < count ? from[lane] : 0;
  return load(lanes);
}

HWY_INLINE void store_first(float* to, Floats value, int64_t count) {
  if (HWY_LIKELY(count >= kWidth)) return store(to, value);
  if constexpr (kMasksMemory)
    return hn::BlendedStore(value, hn::FirstN(kFloats, count), kFloats, to);
  float lanes[kWidth];
  store(lanes, value);
  for (int lane = 0; lane < kWidth - 1; ++lane) {
    if (lane < count) to[lane] = lanes[lane];
  }
}

}  // namespace torch_accel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
