#include "core/background.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <thread>

#include "core/counters.h"
#include "core/fork.h"

namespace torch_accel::core {
namespace {

thread_local bool is_background = false;

struct Worker {
  int fork_depth = core::fork_depth();
  std::mutex mutex;
  std::condition_variable idle;
  std::deque<std::function<void()>> jobs;
  std::atomic<bool> busy{false};
  std::atomic<bool> stopped{false};

  // The thread ends with its last job, so an idle process has none.
  void work() {
    is_background = true;
    const OwnCounters unseen;
    std::unique_lock lock(mutex);
    while (!jobs.empty()) {
      std::function<void()> job = std::move(jobs.front());
      jobs.pop_front();
      lock.unlock();
      job();
      job = nullptr;
      lock.lock();
    }
    busy = false;
    idle.notify_all();
  }
};

// Never destroyed. A forked child has lost the thread, and gets a worker of its own.
Worker& worker() {
  static std::atomic<Worker*> current{new Worker};
  Worker* found = current;
  if (found->fork_depth == fork_depth()) return *found;
  auto fresh = std::make_unique<Worker>();
  return current.compare_exchange_strong(found, fresh.get()) ? *fresh.release() : *found;
}

}  // namespace

void post_to_background(std::function<void()> job) {
  Worker& to = worker();
  const std::scoped_lock lock(to.mutex);
  if (to.stopped) return;
  if (!to.busy) std::thread(&Worker::work, &to).detach();
  to.busy = true;
  to.jobs.push_back(std::move(job));
}

bool background_is_busy() { return worker().busy; }

void stop_background() {
  Worker& running = worker();
  std::unique_lock lock(running.mutex);
  running.stopped = true;
  running.jobs.clear();
  running.idle.wait(lock, [&] { return !running.busy; });
}

void end_job_if_stopped() {
  if (is_background && worker().stopped) throw std::runtime_error("the process is ending");
}

}  // namespace torch_accel::core
