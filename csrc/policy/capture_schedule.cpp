#include "policy/capture_schedule.h"

#include <algorithm>

namespace torch_accel::policy {
namespace {

constexpr int64_t kEarlyCalls = 16;
constexpr int64_t kHitsThatPay = 64;
// A way through the code that fewer of the calls take is not worth a capture.
constexpr double kLeastShare = 0.125;
constexpr double kPatienceAfterRefusal = 16;
// A stream's frame may be late by this much.
constexpr double kHarmlessSeconds = 1.5e-3;

}  // namespace

bool CaptureSchedule::note_misses(int count, bool hurries) {
  calls_ += count;
  misses_ += count;
  if (hurries && patience_ <= kPatienceAfterRefusal) return true;
  return misses_ > patience_ && !waits_for_a_stream();
}

// It takes one more call to see whether the thread sleeps between them.
bool CaptureSchedule::waits_for_a_stream() {
  if (calls_ <= kEarlyCalls || patience_ == kFirstPatience || seconds_ < kHarmlessSeconds)
    return false;
  if (!pacing_) {
    pacing_.emplace().end_call();
    return true;
  }
  pacing_->begin_call();
  const bool is_paced = pacing_->is_paced();
  pacing_.reset();
  if (is_paced) postpone();
  return is_paced;
}

void CaptureSchedule::note_hit(int64_t count) {
  ++calls_;
  misses_ = std::max(misses_ - kLeastShare, 0.0);
  if (count == kHitsThatPay) patience_ = kFirstPatience;
}

void CaptureSchedule::note_attempt(double seconds, bool was_refused) {
  seconds_ = seconds;
  misses_ = 0;
  patience_ = std::max(2 * patience_, was_refused ? kPatienceAfterRefusal : 0);
}

}  // namespace torch_accel::policy
