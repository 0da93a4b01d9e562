#pragma once

#include "engines/opencl/runner.h"

namespace torch_accel::opencl::ops {

// result[to] += factor * source[from]. Its own position picks its weight.
struct Contribution {
  int64_t to;  // Negative to leave it out.
  int64_t from;
  float factor = 1;
};

enum class Total : uint8_t { kSum, kMean };

// Both arrays are matrices, and the rows named must exist. Each row of the result sums its
// contributions in their order, from zero. `weights` is a vector, or a constant for none.
void sum_rows(Runner& runner, const Array& result, const Array& source,
              std::span<const Contribution> contributions, const Array& weights = {},
              Total total = Total::kSum);

}  // namespace torch_accel::opencl::ops
