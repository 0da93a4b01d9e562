#pragma once

#include <cstdint>

#include "core/aligned.h"

namespace torch_accel::pim {

// A bank holds 16 rows of a matrix, column by column, so that one input times one 64-byte burst
// updates 16 outputs and no sum crosses lanes.
constexpr int64_t kBankRows = 16;
// A bank group holds the same 16 hidden units of each LSTM gate, so it can finish them alone.
constexpr int64_t kGates = 4;
constexpr int64_t kGroupRows = kGates * kBankRows;

// Row-major weights of shape [kGates * hidden, inputs].
struct GateMatrix {
  const float* rows = nullptr;
  int64_t hidden = 0;
  int64_t inputs = 0;
};

// The matrix as [group][gate][input][kBankRows], with zero rows to fill the last group.
core::AlignedArray<float> lay_out_in_banks(const GateMatrix& matrix);

}  // namespace torch_accel::pim
