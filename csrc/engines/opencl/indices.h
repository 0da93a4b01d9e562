#pragma once

#include <optional>

#include "engines/opencl/array.h"

namespace torch_accel::opencl::ops {

// An array of ints or longs, in row-major order. Indices are checked and sorted on the host, where
// most of them come from, so that a bad one gets ATen's error at once and a kernel never sees it.
std::vector<int64_t> read_indices(const Array& indices);

// Throws Unable unless each is below `size` and not negative, or is `ignored`.
void require_within(std::span<const int64_t> indices, int64_t size,
                    std::optional<int64_t> ignored = std::nullopt);

}  // namespace torch_accel::opencl::ops
