#pragma once

#include <algorithm>

#include "pim/program.h"

// Where `auto` may choose pim: up to these limits, reading the weights or ATen's cost per call
// dominates. benchmarks/test_never_slower.py measures their edges.

namespace torch_accel::pim {

// How many input vectors may meet a matrix: `usual`, or more if that much arithmetic takes ATen
// longer to start than to do.
constexpr int64_t most_vectors(int64_t outputs, int64_t inputs, int64_t usual) {
  constexpr int64_t kTinyWork = int64_t{1} << 19;
  return std::clamp(kTinyWork / std::max(outputs, kBankRows) / std::max<int64_t>(inputs, 1), usual,
                    kMostMatMulRows);
}

constexpr int64_t kMostAutoPositions = 32;

constexpr int64_t most_auto_rows(int64_t outputs, int64_t inputs) {
  return most_vectors(outputs, inputs, 8);
}

constexpr int64_t largest_auto_batch(graph::Cell cell, int64_t inputs, int64_t hidden) {
  return most_vectors(gates_of(cell) * hidden, inputs + hidden, 16);
}

}  // namespace torch_accel::pim
