#pragma once

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>

namespace torch_accel::core {

constexpr size_t kCacheLineBytes = 64;
constexpr size_t kPageBytes = 4096;
constexpr size_t kHugePageBytes = size_t{2} << 20;

struct FreeDeleter {
  void operator()(void* address) const { std::free(address); }
};

template <typename T>
using AlignedArray = std::unique_ptr<T[], FreeDeleter>;

// Uninitialised. Throws std::bad_alloc.
template <typename T>
AlignedArray<T> allocate_aligned(size_t count, size_t alignment = kCacheLineBytes) {
  void* address = nullptr;
  if (posix_memalign(&address, alignment, std::max<size_t>(count * sizeof(T), 1)) != 0) {
    throw std::bad_alloc();
  }
  return AlignedArray<T>(static_cast<T*>(address));
}

}  // namespace torch_accel::core
