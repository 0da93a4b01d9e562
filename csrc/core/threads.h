#pragma once

#include <cstdint>
#include <functional>

namespace torch_accel::core {

// The host program's threads. Using its pool keeps two pools from spinning against each other.
class Threads {
 public:
  using RangeTask = std::function<void(int64_t begin, int64_t end)>;

  virtual ~Threads() = default;

  [[nodiscard]] virtual int64_t thread_count() const = 0;
  // Splits [0, count) into ranges that all run at the same time, in the same way on every call.
  // The caller takes the first, which may be everything.
  virtual void run_together(int64_t count, const RangeTask& task) = 0;

  // Runs `task` on this thread. The pool's idle threads would spin for milliseconds after their
  // last job, on cores that another pool needs.
  void run_while_others_sleep(const std::function<void()>& task);
};

class OneThread final : public Threads {
 public:
  [[nodiscard]] int64_t thread_count() const override { return 1; }
  void run_together(int64_t count, const RangeTask& task) override { task(0, count); }
};

}  // namespace torch_accel::core
