#pragma once

#include "pim/host_kernels.h"
#include "pim/layout.h"
#include "pim/simd.h"

namespace torch_accel::pim {
namespace {  // NOLINT(misc-anonymous-namespace-in-header): see simd.h.

// `Accumulators` is how many vector registers a tile of sums may take.
template <int Lanes, int Accumulators>
class Kernels {
 public:
  static constexpr HostKernels table() { return {multiply_banks, multiply_rows, apply_gates}; }

 private:
  using V = Simd<Lanes>;
  using Floats = V::Floats;

  static constexpr int kVectorsPerBank = kBankRows / Lanes;
  static constexpr int kBankTileRows =
      Accumulators / kVectorsPerBank < 6 ? Accumulators / kVectorsPerBank : 6;
  static constexpr int kRowTileRows = Accumulators / kGates < 4 ? Accumulators / kGates : 4;

  // Few input rows read several banks at once, which hides the latency of memory and of the sums.
  static constexpr int banks_per_tile(int count) {
    int banks = kGates;
    while (count * banks * kVectorsPerBank > Accumulators) banks /= 2;
    return banks;
  }

  template <int Count>
  static void bank_tile(const float* banks, int64_t inputs, Rows<const float> x, float* sums) {
    constexpr int kVectors = banks_per_tile(Count) * kVectorsPerBank;
    Floats tile[Count][kVectors];
#pragma GCC unroll 32
    for (int i = 0; i < Count * kVectors; ++i) tile[i / kVectors][i % kVectors] = Floats{};

    for (int64_t k = 0; k < inputs; ++k) {
      Floats weights[kVectors];
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        const float* bank = banks + v / kVectorsPerBank * inputs * kBankRows;
        weights[v] = V::load(bank + k * kBankRows + v % kVectorsPerBank * Lanes);
      }
#pragma GCC unroll 8
      for (int row = 0; row < Count; ++row) {
        const Floats input = V::splat(x.first[row * x.stride + k]);
#pragma GCC unroll 16
        for (int v = 0; v < kVectors; ++v) tile[row][v] += input * weights[v];
      }
    }

#pragma GCC unroll 32
    for (int i = 0; i < Count * kVectors; ++i) {
      float* sum = sums + i / kVectors * kGroupRows + i % kVectors * Lanes;
      V::store(sum, V::load(sum) + tile[i / kVectors][i % kVectors]);
    }
  }

  // Takes the rows in tiles of `Count`, and what is left in one smaller tile.
  template <int Count>
  static void bank_tiles(const float* group, int64_t inputs, Rows<const float> x, int64_t count,
                         float* sums) {
    const int64_t tiled = count - count % Count;
    for (int64_t bank = 0; bank < kGates; bank += banks_per_tile(Count)) {
      for (int64_t row = 0; row < tiled; row += Count) {
        bank_tile<Count>(group + bank * inputs * kBankRows, inputs,
                         {x.first + row * x.stride, x.stride},
                         sums + row * kGroupRows + bank * kBankRows);
      }
    }
    if constexpr (Count > 1) {
      if (tiled == count) return;
      bank_tiles<Count - 1>(group, inputs, {x.first + tiled * x.stride, x.stride}, count - tiled,
                            sums + tiled * kGroupRows);
    }
  }

  static void multiply_banks(const float* group, int64_t inputs, Rows<const float> x, int64_t count,
                             float* sums) {
    bank_tiles<kBankTileRows>(group, inputs, x, count, sums);
  }

  // Dot products of `Count` input rows with one unit's row of each gate.
  template <int Count>
  static void row_tile(const float* unit, int64_t gate_stride, int64_t inputs, Rows<const float> x,
                       float* sums) {
    Floats tile[Count][kGates];
#pragma GCC unroll 16
    for (int i = 0; i < Count * kGates; ++i) tile[i / kGates][i % kGates] = Floats{};

    const int64_t whole = inputs - inputs % Lanes;
    for (int64_t k = 0; k < whole; k += Lanes) {
#pragma GCC unroll 4
      for (int gate = 0; gate < kGates; ++gate) {
        const Floats weights = V::load(unit + gate * gate_stride + k);
#pragma GCC unroll 4
        for (int row = 0; row < Count; ++row) {
          tile[row][gate] += weights * V::load(x.first + row * x.stride + k);
        }
      }
    }

#pragma GCC unroll 16
    for (int i = 0; i < Count * kGates; ++i) {
      const int64_t row = i / kGates;
      const int64_t gate = i % kGates;
      float sum = V::sum(tile[row][gate]);
      for (int64_t k = whole; k < inputs; ++k) {
        sum += unit[gate * gate_stride + k] * x.first[row * x.stride + k];
      }
      sums[row * kGroupRows + gate * kBankRows] += sum;
    }
  }

  template <int Count>
  static void row_tiles(GroupRows group, int64_t inputs, Rows<const float> x, int64_t count,
                        float* sums) {
    const int64_t tiled = count - count % Count;
    for (int64_t row = 0; row < tiled; row += Count) {
      for (int64_t unit = 0; unit < group.units; ++unit) {
        row_tile<Count>(group.first + unit * inputs, group.gate_stride, inputs,
                        {x.first + row * x.stride, x.stride}, sums + row * kGroupRows + unit);
      }
    }
    if constexpr (Count > 1) {
      if (tiled == count) return;
      row_tiles<Count - 1>(group, inputs, {x.first + tiled * x.stride, x.stride}, count - tiled,
                           sums + tiled * kGroupRows);
    }
  }

  static void multiply_rows(GroupRows group, int64_t inputs, Rows<const float> x, int64_t count,
                            float* sums) {
    row_tiles<kRowTileRows>(group, inputs, x, count, sums);
  }

  // PyTorch's order of gates: input, forget, cell, output.
  static void gate_bank(const float* sums, float* c, float* h) {
#pragma GCC unroll 4
    for (int64_t lane = 0; lane < kBankRows; lane += Lanes) {
      const auto gate = [&](int64_t index) { return V::load(sums + index * kBankRows + lane); };
      const Floats cell =
          V::sigmoid(gate(1)) * V::load(c + lane) + V::sigmoid(gate(0)) * V::tanh(gate(2));
      V::store(c + lane, cell);
      V::store(h + lane, V::sigmoid(gate(3)) * V::tanh(cell));
    }
  }

  static void apply_gates(const float* sums, int64_t count, int64_t units, Rows<float> c,
                          Rows<float> h) {
    for (int64_t row = 0; row < count; ++row, sums += kGroupRows) {
      float* cell = c.first + row * c.stride;
      float* hidden = h.first + row * h.stride;
      if (units == kBankRows) {
        gate_bank(sums, cell, hidden);
        continue;
      }
      float padded_cell[kBankRows] = {};
      float padded_hidden[kBankRows];
      __builtin_memcpy(padded_cell, cell, units * sizeof(float));
      gate_bank(sums, padded_cell, padded_hidden);
      __builtin_memcpy(cell, padded_cell, units * sizeof(float));
      __builtin_memcpy(hidden, padded_hidden, units * sizeof(float));
    }
  }
};

}  // namespace
}  // namespace torch_accel::pim
