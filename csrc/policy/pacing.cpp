#include "policy/pacing.h"

#include <sys/resource.h>

#include <ctime>

namespace torch_accel::policy {
namespace {

constexpr double kLeastPauseSeconds = 300e-6;
// Layers of one shape share their calls, so a frame may hold this many.
constexpr int64_t kCallsOfAFrame = 64;

}  // namespace

Pacing::Reading Pacing::read() const {
  rusage usage{};
  timespec busy{};
  getrusage(RUSAGE_THREAD, &usage);
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &busy);
  return {std::this_thread::get_id(), usage.ru_nvcsw,
          clock_.seconds() - static_cast<double>(busy.tv_sec) -
              static_cast<double>(busy.tv_nsec) * 1e-9};
}

void Pacing::begin_call() {
  const Reading now = read();
  // A thread that has only lost its core has not slept.
  const bool has_paused = now.thread == at_end_.thread && now.sleeps > at_end_.sleeps &&
                          now.idle_seconds - at_end_.idle_seconds > kLeastPauseSeconds;
  calls_to_wait_ = has_paused ? kCallsOfAFrame : calls_to_wait_ - 1;
}

void Pacing::end_call() { at_end_ = read(); }

}  // namespace torch_accel::policy
