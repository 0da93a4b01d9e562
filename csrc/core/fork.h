#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace torch_accel::core {

// How many forks lie between the process that first asked and this one.
int fork_depth();

// A mutex for process-wide state, which a forked child always finds unlocked. It is never freed.
// Never take one of these while holding another.
std::mutex& make_fork_safe_mutex();

// A mutex for one object's state. A fork does not wait for it, so its holder may be a thread that
// the child does not have. The child then starts with a new one.
template <typename Mutex = std::mutex>
class ForkProof {
 public:
  void lock() { usable().lock(); }
  bool try_lock() { return usable().try_lock(); }
  void unlock() { mutex_.unlock(); }

  // Ask while holding it. True once, if the state that it guards may be half written.
  bool was_abandoned() { return std::exchange(was_abandoned_, false); }

 private:
  Mutex& usable() {
    const int now = fork_depth();
    for (int seen = depth_; seen != now; seen = depth_) {
      // The negative depth says that a thread of this process is replacing it.
      if (seen == -now || !depth_.compare_exchange_strong(seen, -now)) {
        std::this_thread::yield();
        continue;
      }
      was_abandoned_ |= seen < 0 || !mutex_.try_lock();
      std::construct_at(&mutex_);
      depth_ = now;
    }
    return mutex_;
  }

  Mutex mutex_;
  std::atomic<int> depth_{fork_depth()};
  bool was_abandoned_ = false;
};

}  // namespace torch_accel::core
