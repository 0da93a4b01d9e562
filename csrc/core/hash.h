#pragma once

#include <cstddef>
#include <cstdint>

namespace torch_accel::core {

// XXH3, which gives the same on every CPU.
uint64_t hash_bytes(const void* data, size_t bytes);

// For a CPU that has these instructions, where it is three times as fast.
uint64_t hash_bytes_avx2(const void* data, size_t bytes);

}  // namespace torch_accel::core
