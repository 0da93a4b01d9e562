#include "core/threads.h"

#include <condition_variable>
#include <mutex>

#include "core/fork.h"

namespace torch_accel::core {

void Threads::run_while_others_sleep(const std::function<void()>& task) {
  // A forked child's pool may have lost its threads.
  if (thread_count() == 1 || fork_depth() > 0) return task();
  std::mutex mutex;
  std::condition_variable finished;
  bool is_done = false;
  std::exception_ptr failure;
  run_together(thread_count(), [&](int64_t begin, int64_t /*end*/) {
    if (begin != 0) {
      std::unique_lock lock(mutex);
      finished.wait(lock, [&] { return is_done; });
      return;
    }
    try {
      task();
    } catch (...) {
      failure = std::current_exception();
    }
    const std::scoped_lock lock(mutex);
    is_done = true;
    finished.notify_all();
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace torch_accel::core
