#pragma once

#include <cstddef>
#include <memory>

namespace torch_accel::core {

// Uninitialised memory for something that lives long. If it is large it comes straight from the
// system, since malloc would keep it once it is freed, and on huge pages, which spare it faults and
// misses in the translation cache. Throws std::bad_alloc.
std::shared_ptr<void> allocate_pages(size_t bytes);

template <typename T>
std::shared_ptr<T[]> allocate_pages(size_t count) {
  return std::static_pointer_cast<T[]>(allocate_pages(count * sizeof(T)));
}

}  // namespace torch_accel::core
