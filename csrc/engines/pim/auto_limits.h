#pragma once

#include <algorithm>

#include "engines/pim/program.h"

// Where `auto` may choose pim: up to these limits, reading the weights or ATen's cost per call
// dominates. benchmarks/test_never_slower.py measures their edges.

namespace torch_accel::pim {

constexpr int64_t kMostAutoPositions = 32;
// Of a product whose weights are read in place; resident ones may meet more.
constexpr int64_t kMostAutoRows = 8;

// How many input vectors may meet a resident matrix: `usual`, or more while the multiply-adds stay
// within `small_work`.
constexpr int64_t most_vectors(int64_t outputs, int64_t inputs, int64_t usual, int64_t small_work) {
  return std::clamp(small_work / std::max(outputs, kBankRows) / std::max<int64_t>(inputs, 1), usual,
                    kMostMatMulRows);
}

constexpr int64_t most_auto_resident_rows(int64_t outputs, int64_t inputs) {
  return most_vectors(outputs, inputs, kMostAutoRows, int64_t{1} << 21);
}

constexpr int64_t largest_auto_batch(graph::Cell cell, bool is_cell, int64_t inputs,
                                     int64_t hidden) {
  // ATen has a fused kernel for LSTM layers, and makes a dozen calls a step for the others.
  const int64_t rows = gates_of(cell) * hidden;
  if (cell == graph::Cell::kLstm && !is_cell) {
    return std::min<int64_t>(most_vectors(rows, inputs + hidden, 16, int64_t{1} << 19), 64);
  }
  return most_vectors(rows, inputs + hidden, 16, int64_t{1} << 22);
}

}  // namespace torch_accel::pim
