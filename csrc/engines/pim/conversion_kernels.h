// Included once for each instruction set; see cpu/dispatch.h.

#include <cstring>

#include "core/half.h"
#include "cpu/simd_math.h"
#include "cpu/simd_transpose.h"
#include "engines/pim/host_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace torch_accel::pim::HWY_NAMESPACE {
namespace {  // NOLINT(misc-anonymous-namespace-in-header): GCC then inlines more.

using namespace cpu::HWY_NAMESPACE;

HWY_INLINE float to_float(float x) { return x; }
HWY_INLINE float to_float(Half x) { return core::from_half(std::bit_cast<uint16_t>(x)); }
HWY_INLINE float to_float(BFloat16 x) { return core::from_bfloat16(std::bit_cast<uint16_t>(x)); }

template <typename Number>
void widen(Block<void> from, const Destination& to) {
  const auto* first = static_cast<const Number*>(from.first);
  const auto [results, stride, rows, columns] = to;
  if (from.column_stride != 1 && from.row_stride == 1 && columns >= 4 && rows >= kWidth) {
    return transpose(kFloats, first, from.column_stride, columns, rows, results, stride);
  }
  const int64_t whole = from.column_stride == 1 ? columns - columns % kWidth : 0;
  for (int64_t row = 0; row < rows; ++row) {
    const Number* x = first + row * from.row_stride;
    float* y = results + row * stride;
    if (from.column_stride == 0) {
      std::fill_n(y, columns, to_float(*x));
      continue;
    }
#pragma GCC unroll 2
    for (int64_t i = 0; i < whole; i += kWidth) store(y + i, load(x + i));
    for (int64_t i = whole; i < columns; ++i) y[i] = to_float(x[i * from.column_stride]);
  }
}

inline void keep_floats(const float* from, int64_t count, void* to) {
  std::memcpy(to, from, count * sizeof(float));
}

inline void narrow_to_halves(const float* from, int64_t count, void* to) {
  int64_t i = 0;
  if constexpr (kConvertsHalves) {
    const hn::Rebind<Half, decltype(kFloats)> halves;
    for (; i + kWidth <= count; i += kWidth)
      hn::StoreU(hn::DemoteTo(halves, load(from + i)), halves, static_cast<Half*>(to) + i);
  }
  for (; i < count; ++i) static_cast<uint16_t*>(to)[i] = core::to_half(from[i]);
}

inline void narrow_to_bfloat16s(const float* from, int64_t count, void* to) {
  const hn::Rebind<uint16_t, decltype(kFloats)> narrow;
  int64_t i = 0;
  for (; i + kWidth <= count; i += kWidth) {
    const Floats x = load(from + i);
    const Bits bits = to_bits(where(hn::IsNaN(x), from_bits(splat(0x7fc00000U)), x));
    const Bits rounded = bits + splat(0x7fffU) + (hn::ShiftRight<16>(bits) & splat(1U));
    hn::StoreU(hn::DemoteTo(narrow, hn::BitCast(kInts, hn::ShiftRight<16>(rounded))), narrow,
               static_cast<uint16_t*>(to) + i);
  }
  for (; i < count; ++i) static_cast<uint16_t*>(to)[i] = core::to_bfloat16(from[i]);
}

inline void survey(const float* weights, int64_t count, Survey& so_far) {
  Bits all = hn::Zero(kBits);
  Bits lost_as_halves = splat(kConvertsHalves ? 0U : 1U);
  Floats largest = splat(so_far.largest);
  for (int64_t i = 0; i < count; i += kWidth) {
    const Floats x = load_first(weights + i, count - i);
    all |= to_bits(x);
    if constexpr (kConvertsHalves) {
      const auto half = hn::DemoteTo(hn::Rebind<Half, decltype(kFloats)>(), x);
      lost_as_halves |= to_bits(hn::PromoteTo(kFloats, half)) ^ to_bits(x);
    }
    largest = hn::Max(largest, hn::IfThenElseZero(fabs(x) < kInfinity, fabs(x)));
  }
  const auto is_zero = [](Bits bits) HWY_ATTR { return hn::AllTrue(kBits, bits == splat(0U)); };
  so_far = {so_far.are_bfloat16s && is_zero(hn::ShiftLeft<16>(all)),
            so_far.are_halves && is_zero(lost_as_halves),
            hn::GetLane(hn::MaxOfLanes(kFloats, largest))};
}

}  // namespace
}  // namespace torch_accel::pim::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
