#include "core/pages.h"

#include <sys/mman.h>

#include "core/aligned.h"

namespace torch_accel::core {

std::shared_ptr<void> allocate_pages(size_t bytes) {
  // A process may have only so many mappings.
  constexpr size_t kLeastMappedBytes = size_t{128} << 10;
  if (bytes < kLeastMappedBytes)
    return {allocate_aligned<std::byte>(bytes).release(), FreeDeleter()};
  const size_t size = bytes + (bytes < kHugePageBytes ? 0 : kHugePageBytes);
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  void* first = start;
  if (size_t room = size; size > bytes) {
    std::align(kHugePageBytes, bytes, first, room);
    madvise(first, bytes - bytes % kHugePageBytes, MADV_HUGEPAGE);
  }
  return {first, [start, size](void* /*first*/) { munmap(start, size); }};
}

}  // namespace torch_accel::core
