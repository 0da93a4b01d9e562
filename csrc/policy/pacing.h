#pragma once

#include <cstdint>
#include <thread>

#include "core/stopwatch.h"

namespace torch_accel::policy {

// Tells a stream that waits for each frame from a loop that runs as fast as it can. Measuring would
// make the stream miss its deadlines.
class Pacing {
 public:
  void begin_call();
  void end_call();

  // Whether the thread has slept between some of the latest calls.
  [[nodiscard]] bool is_paced() const { return calls_to_wait_ > 0; }

 private:
  struct Reading {
    std::thread::id thread;
    int64_t sleeps = 0;
    double idle_seconds = 0;
  };
  [[nodiscard]] Reading read() const;

  core::Stopwatch clock_;
  Reading at_end_;
  int64_t calls_to_wait_ = 0;
};

}  // namespace torch_accel::policy
