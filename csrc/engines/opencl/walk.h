#pragma once

#include "engines/opencl/array.h"

namespace torch_accel::opencl::ops {

// One axis of a loop nest, with each operand's stride.
struct Loop {
  int64_t size = 1;
  std::array<int64_t, arguments::kOperands> strides{};
};

// The loops over `shape`, to which the operands broadcast.
std::vector<Loop> loops_over(const Shape& shape, std::span<const Array* const> operands);

// Puts them in the order of the `leader` operand's memory, innermost first, and merges what it can.
// At least one is left.
std::vector<Loop> simplified(std::vector<Loop> loops, size_t leader);

// Throws Unable for too many loops or positions.
arguments::Walk walk_of(std::span<const Loop> loops, int width);

}  // namespace torch_accel::opencl::ops
