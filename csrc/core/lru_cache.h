#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "core/fork.h"
#include "core/hash.h"

namespace torch_accel::core {

using Key = std::vector<int64_t>;

struct KeyHash {
  size_t operator()(const Key& key) const {
    return hash_bytes(key.data(), key.size() * sizeof(int64_t));
  }
};

// A thread-safe map that drops its least recently used entries to stay within a budget.
template <typename Value>
class LruCache {
 public:
  explicit LruCache(size_t budget) : budget_(budget) {}

  std::shared_ptr<Value> find(const Key& key) {
    const auto lock = locked();
    // A stream repeats one key, and comparing is cheaper than hashing.
    if (!entries_.empty() && entries_.front().key == key) return entries_.front().value;
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  // Returns the entry under `key`, which is an earlier one if another thread was faster.
  std::shared_ptr<Value> insert(const Key& key, std::shared_ptr<Value> value, size_t cost = 1) {
    std::list<Entry> evicted;  // Destroyed after the lock is released.
    const auto lock = locked();
    if (const auto found = index_.find(key); found != index_.end()) return found->second->value;
    entries_.push_front({key, value, cost});
    index_.emplace(key, entries_.begin());
    spent_ += cost;
    while (spent_ > budget_ && entries_.size() > 1) {
      spent_ -= entries_.back().cost;
      index_.erase(entries_.back().key);
      evicted.splice(evicted.begin(), entries_, std::prev(entries_.end()));
    }
    return value;
  }

 private:
  struct Entry {
    Key key;
    std::shared_ptr<Value> value;
    size_t cost;
  };

  std::unique_lock<ForkProof<>> locked() {
    std::unique_lock lock(mutex_);
    if (mutex_.was_abandoned()) {  // The old ones cannot even be freed.
      std::construct_at(&entries_);
      std::construct_at(&index_);
      spent_ = 0;
    }
    return lock;
  }

  ForkProof<> mutex_;
  size_t budget_;
  size_t spent_ = 0;
  std::list<Entry> entries_;  // The most recently used first.
  std::unordered_map<Key, typename std::list<Entry>::iterator, KeyHash> index_;
};

}  // namespace torch_accel::core
