#pragma once

#include <cstdint>
#include <optional>

#include "cpu/isa.h"
#include "graph/function.h"
#include "graph/ops.h"

namespace torch_accel::pim {

// All strides are in elements.

// `count` rows that lie `stride` floats apart.
struct InputRows {
  const float* first;
  int64_t stride;
  int64_t count;
  int64_t input_stride = 1;  // Only banks can meet another.
};

// `count` banks, or `count` rows of a row-major matrix.
struct WeightBlock {
  const void* first;
  int64_t stride;
  int64_t count;
  int64_t input_stride;  // Of banks only.
  int64_t inputs;
  // If the banks come from memory: how many elements ahead of each one lies that to prefetch.
  int64_t ahead = 0;
};

// Banks add up so many terms at a time, since one long chain of sums would lose more digits.
constexpr int64_t kInputsPerRun = 256;

// sums = start + x * weights, where the sums of each row of x are kGroupRows floats. `start` is one
// such row. If it is null, the sums go on from what they are.
using Multiply = void (*)(const WeightBlock& weights, InputRows x, float* sums, const float* start);

// One batch entry's step for one group. All arrays are padded to whole groups.
struct GateOperands {
  const float* input_sums;
  const float* hidden_sums;
  const float* h;
  float* c;  // Updated in place.
  float* next_h;
};

template <typename Element>
struct Block {
  const Element* first;
  int64_t row_stride;
  int64_t column_stride = 1;
};

// Rows of dense floats that a kernel writes.
struct Destination {
  float* first;
  int64_t row_stride;
  int64_t rows, columns;
};

// What it takes to choose the type of a pack.
struct Survey {
  bool are_bfloat16s = true;
  bool are_halves = true;  // Only where the CPU converts those quickly.
  float largest = 0;       // Of the finite magnitudes.
};

// A block of attention scores on their way to weights. A softmax is taken block by block, so the
// weights are relative to the largest score so far, and earlier sums must be rescaled.
struct Scores {
  float* first;       // Rows of kGroupRows floats, replaced by their weights.
  const float* mask;  // Null, or laid out in the same way.
  int64_t queries, keys;
  float scale;
  std::optional<float> replacement;  // As in Attention.
  int64_t diagonal;                  // Query i sees the keys up to i + diagonal.
  // For each query.
  float* largest;
  float* total;
  float* rescale;
};

struct HostKernels {
  // These four are by graph::Type: float32, half, bfloat16.
  Multiply multiply_banks[3];
  Multiply multiply_rows[3];
  void (*widen[3])(Block<void> from, const Destination& to);
  void (*narrow[3])(const float* from, int64_t count, void* to);
  void (*survey)(const float* weights, int64_t count, Survey& so_far);

  void (*apply_gates)(graph::Cell cell, const GateOperands& operands);
  // The operands' column strides are 0 or 1.
  void (*map)(graph::Mapping mapping, Block<float> x, Block<float> y, const Destination& to);

  // These four take one row.
  double (*sum)(const float* x, int64_t length);
  float (*largest)(const float* x, int64_t length);
  void (*normalize)(const float* x, const float* weight, const float* bias,
                    const graph::NormParams& params, float* to);
  void (*softmax)(const float* x, int64_t length, bool logarithmic, float* to);

  // With a row for each query, or with one for each key.
  void (*weigh_by_query)(const Scores& scores);
  void (*weigh_by_key)(const Scores& scores);
};

const HostKernels& host_kernels(cpu::Isa isa);

}  // namespace torch_accel::pim
