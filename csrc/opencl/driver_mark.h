#pragma once

#include <atomic>

#include "opencl/device.h"
#include "opencl/handles.h"

namespace torch_accel::opencl {

// A marker in a queue. Its time is taken from the host's clock, in a callback: some drivers give
// wrong event times, and some hang on a profiling queue.
class DriverMark final : public Mark {
 public:
  DriverMark(cl_command_queue queue, bool is_timed);

  [[nodiscard]] cl_event event() const { return event_.get(); }
  [[nodiscard]] bool is_reached() const override;
  void wait() const override;
  [[nodiscard]] Clock::time_point time() const override;

 private:
  using Stamp = std::atomic<Clock::time_point>;

  // A fork has waited for all queues.
  [[nodiscard]] bool is_inherited() const {
    return event_.get_deleter().fork_depth != core::fork_depth();
  }

  Event event_;
  std::shared_ptr<Stamp> stamp_;
};

}  // namespace torch_accel::opencl
