#include "pim/layout.h"

#include <algorithm>

#include "core/arithmetic.h"

namespace torch_accel::pim {
namespace {

void fill_bank(const float* rows, int64_t row_count, int64_t inputs, float* bank) {
  if (row_count < kBankRows) std::fill_n(bank, inputs * kBankRows, 0.0F);
  // In blocks of columns, so that the strided writes stay in the first-level cache.
  constexpr int64_t kBlock = 64;
  for (int64_t first = 0; first < inputs; first += kBlock) {
    const int64_t last = std::min(first + kBlock, inputs);
    for (int64_t row = 0; row < row_count; ++row) {
      for (int64_t k = first; k < last; ++k) bank[k * kBankRows + row] = rows[row * inputs + k];
    }
  }
}

}  // namespace

core::AlignedArray<float> lay_out_in_banks(const GateMatrix& matrix) {
  const auto& [rows, hidden, inputs] = matrix;
  auto banks = core::allocate_aligned<float>(core::round_up(hidden, kBankRows) * kGates * inputs);
  float* bank = banks.get();
  for (int64_t unit = 0; unit < hidden; unit += kBankRows) {
    for (int64_t gate = 0; gate < kGates; ++gate, bank += inputs * kBankRows) {
      fill_bank(rows + (gate * hidden + unit) * inputs, std::min(kBankRows, hidden - unit), inputs,
                bank);
    }
  }
  return banks;
}

}  // namespace torch_accel::pim
