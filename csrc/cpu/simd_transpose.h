// Transposes floats, halves or bfloat16s into floats.
#if defined(TORCH_ACCEL_CPU_SIMD_TRANSPOSE_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TORCH_ACCEL_CPU_SIMD_TRANSPOSE_H
#undef TORCH_ACCEL_CPU_SIMD_TRANSPOSE_H
#else
#define TORCH_ACCEL_CPU_SIMD_TRANSPOSE_H
#endif

#include <algorithm>

#include "cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace torch_accel::cpu::HWY_NAMESPACE {

// Each four floats of the vector go to a place of their own.
template <typename Tag>
HWY_INLINE void scatter_fours(Tag tag, hn::Vec<Tag> value, float* to, int64_t step) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    hn::StoreU(value, tag, to);
  } else {
    const hn::Half<Tag> half;
    scatter_fours(half, hn::LowerHalf(half, value), to, step);
    scatter_fours(half, hn::UpperHalf(half, value), to + hn::MaxLanes(half) / 4 * step, step);
  }
}

// Four rows by one vector.
template <typename Tag, typename Number>
HWY_INLINE void transpose_block(Tag tag, const Number* from, int64_t from_pitch, float* to,
                                int64_t to_pitch) {
  hn::Vec<Tag> rows[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) rows[i] = load(from + i * from_pitch, tag);
  const hn::Vec<Tag> pairs[4] = {
      hn::InterleaveLower(tag, rows[0], rows[2]), hn::InterleaveLower(tag, rows[1], rows[3]),
      hn::InterleaveUpper(tag, rows[0], rows[2]), hn::InterleaveUpper(tag, rows[1], rows[3])};
#pragma GCC unroll 2
  for (int i = 0; i < 2; ++i) {
    scatter_fours(tag, hn::InterleaveLower(tag, pairs[2 * i], pairs[2 * i + 1]),
                  to + 2 * i * to_pitch, 4 * to_pitch);
    scatter_fours(tag, hn::InterleaveUpper(tag, pairs[2 * i], pairs[2 * i + 1]),
                  to + (2 * i + 1) * to_pitch, 4 * to_pitch);
  }
}

// Of at least four rows and one vector of columns. The last blocks overlap those before them.
template <typename Tag, typename Number>
void transpose(Tag tag, const Number* from, int64_t from_pitch, int64_t rows, int64_t columns,
               float* to, int64_t to_pitch) {
  constexpr int64_t kColumns = hn::MaxLanes(Tag());
  // A band fills whole cache lines, and reads no more rows than the prefetcher follows.
  constexpr int64_t kBandRows = 16;
  for (int64_t band = 0; band < rows; band += kBandRows) {
    for (int64_t j = 0; j < columns; j += kColumns) {
      const int64_t column = std::min(j, columns - kColumns);
      for (int64_t i = band; i < std::min(band + kBandRows, rows); i += 4) {
        const int64_t row = std::min(i, rows - 4);
        transpose_block(tag, from + row * from_pitch + column, from_pitch,
                        to + column * to_pitch + row, to_pitch);
      }
    }
  }
}

}  // namespace torch_accel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
