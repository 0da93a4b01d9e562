#pragma once

#include <cstdint>

#include "cpu/isa.h"
#include "graph/function.h"
#include "graph/ops.h"

namespace torch_accel::pim {

// `count` rows that lie `stride` floats apart.
struct InputRows {
  const float* first;
  int64_t stride;
  int64_t count;
};

// `count` banks, or `count` rows of a row-major matrix. The strides are in elements.
struct WeightBlock {
  const void* first;
  int64_t stride;
  int64_t count;
  int64_t input_stride;  // Of banks only.
  int64_t inputs;
};

// sums += x * weights, where the sums of each row of x are kGroupRows floats.
using Multiply = void (*)(const WeightBlock& weights, InputRows x, float* sums);

// One batch entry's step for one group. All arrays are padded to whole groups.
struct GateOperands {
  const float* input_sums;
  const float* hidden_sums;
  const float* h;
  float* c;  // Updated in place.
  float* next_h;
};

struct HostKernels {
  // By the weights' graph::Type: float32, half, bfloat16.
  Multiply multiply_banks[3];
  Multiply multiply_rows[3];
  void (*apply_gates)(graph::Cell cell, const GateOperands& operands);
  void (*map)(graph::Mapping mapping, const float* x, const float* y, float* to, int64_t count);
};

const HostKernels& host_kernels(cpu::Isa isa);

}  // namespace torch_accel::pim
