#pragma once

#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

namespace torch_accel::core {

// The slivers that aligning a tensor leaves in malloc's heap keep its hole from merging with
// others. So the heap grows with each new size, and does not shrink when the tensors have gone.
class HeapTrimmer {
 public:
  // Gives the holes' pages back. Using them again costs faults, so it waits for a new record size.
  void trim_if_grown() {
#ifdef __GLIBC__
    constexpr uintptr_t kStepBytes = uintptr_t{8} << 20;
    const auto end = reinterpret_cast<uintptr_t>(sbrk(0));
    if (end < record_ + kStepBytes) return;
    record_ = end;
    malloc_trim(0);
#endif
  }

 private:
  std::atomic<uintptr_t> record_{reinterpret_cast<uintptr_t>(sbrk(0))};
};

}  // namespace torch_accel::core
