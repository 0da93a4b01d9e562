#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "core/lru_cache.h"

namespace torch_accel::core {

// A number that no earlier call returned. It names one state of one storage's bytes.
inline int64_t next_version() {
  static std::atomic<int64_t> last{0};
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

// One packed copy of a weight, and what is needed to tell whether it is still true.
struct PackState {
  std::shared_ptr<const void> pack;
  uint64_t digest = 0;    // Of the bytes that `pack` was made from.
  Key stamp;              // The sources' versions at the latest call.
  bool verified = false;  // Whether `pack` is known to match `stamp`.
  int calls_at_stamp = 0;
  int short_lived_stamps = 0;  // In a row.
};

class PackSlot {
 public:
  PackState state;  // Guarded by `locked`.

  std::unique_lock<ForkProof<>> locked() {
    std::unique_lock lock(mutex_);
    if (mutex_.was_abandoned()) std::construct_at(&state);
    return lock;
  }

 private:
  ForkProof<> mutex_;
};

// The packs made from one storage. The storage owns its shelf, so they die together.
class PackShelf : public LruCache<PackSlot> {
 public:
  // Costs are in source bytes. The budget leaves room for a few formats of the whole storage.
  explicit PackShelf(size_t storage_bytes) : LruCache(4 * storage_bytes) {}
};

}  // namespace torch_accel::core
