#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

#include "core/lru_cache.h"
#include "core/version.h"
#include "core/write_watch.h"

namespace torch_accel::core {

// One packed copy of a weight.
struct PackState {
  std::shared_ptr<const void> pack;
  std::optional<uint64_t> digest;  // Of the bytes that `pack` was made from.

  std::optional<uint64_t> latest_digest;
  int64_t calls_since_change = 0;
  int changes_in_a_row = 0;
};

// The hash of a weight's bytes, and what is needed to tell whether it is still true.
struct DigestState {
  uint64_t digest = 0;
  int64_t version = 0;  // The storage's, when it was hashed.
  int64_t hashed_at = 0;
  WriteWatch watch;
};

template <typename State>
class CacheSlot {
 public:
  State state;  // Guarded by `locked`.

  std::unique_lock<ForkProof<>> locked() {
    std::unique_lock lock(mutex_);
    if (mutex_.was_abandoned()) std::construct_at(&state);
    return lock;
  }

 private:
  ForkProof<> mutex_;
};

using PackSlot = CacheSlot<PackState>;
using DigestSlot = CacheSlot<DigestState>;

// All that is derived from one storage. The storage owns its cache, so they die together.
struct PackCache {
  // Costs are in source bytes. The budget leaves room for a few formats of the whole storage.
  explicit PackCache(size_t storage_bytes) : packs(4 * storage_bytes), digests(4 * storage_bytes) {}

  LruCache<PackSlot> packs;
  LruCache<DigestSlot> digests;
};

}  // namespace torch_accel::core
