// Included once for each instruction set; see cpu/dispatch.h.

#include "cpu/simd.h"
#include "engines/pim/host_kernels.h"
#include "engines/pim/layout.h"

HWY_BEFORE_NAMESPACE();
namespace torch_accel::pim::HWY_NAMESPACE {
namespace {  // NOLINT(misc-anonymous-namespace-in-header): GCC then inlines more.

using namespace cpu::HWY_NAMESPACE;

constexpr hn::FixedTag<float, 4> kFour;
using Four = hn::Vec<decltype(kFour)>;

HWY_INLINE Four fold(Floats value) {
  HWY_ALIGN float lanes[kWidth];
  hn::Store(value, kFloats, lanes);
  Four total = hn::Load(kFour, lanes);
#pragma GCC unroll 4
  for (int i = 4; i < kWidth; i += 4) total += hn::Load(kFour, lanes + i);
  return total;
}

// The sums of the lanes of a, b, c and d.
HWY_INLINE Four sum_each(Floats a, Floats b, Floats c, Floats d) {
  const Four ab =
      hn::InterleaveLower(fold(a), fold(b)) + hn::InterleaveUpper(kFour, fold(a), fold(b));
  const Four cd =
      hn::InterleaveLower(fold(c), fold(d)) + hn::InterleaveUpper(kFour, fold(c), fold(d));
  return hn::ConcatLowerLower(kFour, cd, ab) + hn::ConcatUpperUpper(kFour, cd, ab);
}

// `Accumulators` is how many vector registers a tile of sums may take. Every sum takes its terms in
// the same order whatever tile it is in, so a row's result does not depend on its neighbours.
template <int Accumulators, typename Weight>
class MultiplyKernels {
 public:
  static void banks(const WeightBlock& weights, InputRows x, float* sums, const float* start) {
    if (weights.ahead != 0) return bank_tiles<kBankTileRows, true>(weights, x, {sums, start});
    bank_tiles<kBankTileRows, false>(weights, x, {sums, start});
  }
  static void rows(const WeightBlock& weights, InputRows x, float* sums, const float* start) {
    row_tiles<kRowTileRows>(weights, x, {sums, start});
  }

 private:
  static constexpr int kVectorsPerBank = kBankRows / kWidth;
  static constexpr int kBankTileRows = std::min(6, Accumulators / kVectorsPerBank);
  static constexpr int kRowTileUnits = 4;
  static constexpr int kRowTileRows = std::min(4, Accumulators / kRowTileUnits);

  struct Sums {
    float* first;
    const float* start;

    [[nodiscard]] Sums from(int64_t row, int64_t unit = 0) const {
      return {first + row * kGroupRows + unit, start == nullptr ? nullptr : start + unit};
    }
    [[nodiscard]] const float* start_of(int row) const {
      return start == nullptr ? first + row * kGroupRows : start;
    }
  };

  // Each input prefetches at `next`, and moves that on by `step` bytes.
  struct Prefetch {
    const char* next;
    int64_t step;
    const char* end_of_bank;

    // A stream is read once, soon after it is fetched.
    template <bool IsStream, int Banks>
    HWY_INLINE void advance(int64_t stride) {
#pragma GCC unroll 4
      for (int i = 0; i < Banks; ++i)
        __builtin_prefetch(next + i * stride * sizeof(Weight), 0, IsStream ? 3 : 2);
      next += step;
      // From the ends of these banks to the starts of the next ones.
      if (IsStream && Banks > 1 && next == end_of_bank)
        next += (Banks - 1) * stride * sizeof(Weight);
    }
  };

  template <int Rows, int Banks, bool Prefetches>
  static HWY_INLINE void bank_tile(const Weight* bank, const WeightBlock& block, InputRows x,
                                   Sums sums, Prefetch& prefetch) {
    constexpr int kVectors = Banks * kVectorsPerBank;
    const int64_t stride = block.stride;
    const int64_t input_stride = block.input_stride;
    const float* inputs = x.first;
    for (int64_t left = block.inputs; left > 0; left -= kInputsPerRun, sums.start = nullptr) {
      Floats tile[Rows][kVectors];
#pragma GCC unroll 32
      for (int i = 0; i < Rows * kVectors; ++i)
        tile[i / kVectors][i % kVectors] = hn::Zero(kFloats);

#pragma GCC unroll 2
      for (int64_t k = std::min(left, kInputsPerRun); k > 0;
           --k, bank += input_stride, inputs += x.input_stride) {
        if constexpr (Prefetches) prefetch.template advance<(Rows < kBankTileRows), Banks>(stride);
        // The smaller side of the tile stays in registers while the other passes.
#pragma GCC unroll 32
        for (int i = 0; i < Rows * kVectors; ++i) {
          const int row = Rows < kVectors ? i % Rows : i / kVectors;
          const int v = Rows < kVectors ? i / Rows : i % kVectors;
          const Weight* weights =
              bank + v / kVectorsPerBank * stride + v % kVectorsPerBank * kWidth;
          tile[row][v] = hn::MulAdd(splat(inputs[row * x.stride]), load(weights), tile[row][v]);
        }
      }

#pragma GCC unroll 32
      for (int i = 0; i < Rows * kVectors; ++i) {
        const int row = i / kVectors;
        const int lane = i % kVectors * kWidth;
        store(sums.first + row * kGroupRows + lane,
              load(sums.start_of(row) + lane) + tile[row][i % kVectors]);
      }
    }
  }

  // Few input rows read several banks at once, which hides the latency of memory and of the sums.
  // Many stay with the same banks, and between them fetch the next ones.
  template <int Rows, int Banks, bool Prefetches>
  static void whole_bank_tiles(const WeightBlock& block, const InputRows& x, Sums sums) {
    if constexpr (Banks > 1) {
      if (block.count % Banks != 0)
        return whole_bank_tiles<Rows, Banks - 1, Prefetches>(block, x, sums);
    }
    const int64_t tiles = x.count / Rows;
    for (int64_t bank = 0; bank < block.count; bank += Banks) {
      const Weight* first = static_cast<const Weight*>(block.first) + bank * block.stride;
      Prefetch prefetch{};
      if constexpr (Prefetches) {
        const int64_t ahead = Rows == kBankTileRows ? Banks * block.stride : block.ahead;
        prefetch = {reinterpret_cast<const char*>(first) + ahead * sizeof(Weight),
                    core::ceil_div(block.input_stride * int64_t{sizeof(Weight)}, tiles),
                    reinterpret_cast<const char*>(first + block.stride)};
      }
      for (int64_t row = 0; row < tiles * Rows; row += Rows) {
        bank_tile<Rows, Banks, Prefetches>(
            first, block, {x.first + row * x.stride, x.stride, Rows, x.input_stride},
            sums.from(row, bank * kBankRows), prefetch);
      }
    }
  }

  // Takes the rows in tiles of `Rows`, and what is left in one smaller tile.
  template <int Rows, bool Prefetches>
  static void bank_tiles(const WeightBlock& block, const InputRows& x, Sums sums) {
    constexpr int kBanks = std::min<int>(kMostGroupBanks, Accumulators / (Rows * kVectorsPerBank));
    const int64_t tiled = x.count - x.count % Rows;
    if (tiled > 0) whole_bank_tiles<Rows, kBanks, Prefetches>(block, x, sums);
    if constexpr (Rows > 1) {
      if (tiled == x.count) return;
      if (tiled == 0) return bank_tiles<Rows - 1, Prefetches>(block, x, sums);
      bank_tiles<Rows - 1, false>(
          block, {x.first + tiled * x.stride, x.stride, x.count - tiled, x.input_stride},
          sums.from(tiled));
    }
  }

  // Dot products of `Rows` input rows with four rows of weights.
  template <int Rows>
  static void row_tile(const WeightBlock& block, int64_t first_unit, InputRows x, Sums sums) {
    const Weight* units[kRowTileUnits];
    for (int i = 0; i < kRowTileUnits; ++i) {
      // Past the end, the last row again; its sums land in the padding.
      const int64_t unit = first_unit + i < block.count ? first_unit + i : block.count - 1;
      units[i] = static_cast<const Weight*>(block.first) + unit * block.stride;
    }
    Floats tile[Rows][kRowTileUnits];
#pragma GCC unroll 16
    for (int i = 0; i < Rows * kRowTileUnits; ++i) tile[i % Rows][i / Rows] = hn::Zero(kFloats);

    const int64_t inputs = block.inputs;
    const int64_t whole = inputs - inputs % kWidth;
    // Several short runs within a page defeat the CPU's prefetcher, so this fetches the next rows.
    const auto* ahead = reinterpret_cast<const char*>(units[0] + kRowTileUnits * block.stride);
    constexpr size_t kStepBytes = kRowTileUnits * kWidth * sizeof(Weight);
    const size_t step = block.stride * sizeof(Weight) < core::kPageBytes ? kStepBytes : 0;
#pragma GCC unroll 2
    for (int64_t k = 0; k < whole; k += kWidth, ahead += step) {
      for (size_t line = 0; line < kStepBytes; line += core::kCacheLineBytes)
        __builtin_prefetch(ahead + line);
#pragma GCC unroll 16
      for (int i = 0; i < Rows * kRowTileUnits; ++i) {
        tile[i % Rows][i / Rows] +=
            load(units[i / Rows] + k) * load(x.first + i % Rows * x.stride + k);
      }
    }

#pragma GCC unroll 4
    for (int row = 0; row < Rows; ++row) {
      Four total = sum_each(tile[row][0], tile[row][1], tile[row][2], tile[row][3]);
      for (int64_t k = whole; k < inputs; ++k) {
        const Weight column[]{units[0][k], units[1][k], units[2][k], units[3][k]};
        total += load(column, kFour) * hn::Set(kFour, x.first[row * x.stride + k]);
      }
      hn::StoreU(load(sums.start_of(row) + first_unit, kFour) + total, kFour,
                 sums.first + row * kGroupRows + first_unit);
    }
  }

  template <int Rows>
  static void row_tiles(const WeightBlock& block, const InputRows& x, Sums sums) {
    // A lone row has too few sums to hide their latency, so two tiles of two beat three and one.
    const bool splits = Rows == 3 && x.count % Rows == 1 && x.count > Rows;
    const int64_t tiled = x.count - x.count % Rows - (splits ? Rows : 0);
    for (int64_t unit = 0; tiled > 0 && unit < block.count; unit += kRowTileUnits) {
      for (int64_t row = 0; row < tiled; row += Rows) {
        row_tile<Rows>(block, unit, {x.first + row * x.stride, x.stride, Rows}, sums.from(row));
      }
    }
    if constexpr (Rows > 1) {
      if (tiled == x.count) return;
      row_tiles<Rows - 1>(block, {x.first + tiled * x.stride, x.stride, x.count - tiled},
                          sums.from(tiled));
    }
  }
};

}  // namespace
}  // namespace torch_accel::pim::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
