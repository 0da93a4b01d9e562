#include "policy/capture_schedule.h"

#include <algorithm>

namespace torch_accel::policy {
namespace {

constexpr int64_t kHitsThatPay = 64;
// A way through the code that fewer of the calls take is not worth a late frame of a stream,
constexpr double kLeastShare = 0.125;
// or any attempt. A decoder's prompt is one call in hundreds.
constexpr double kLeastShareInALoop = 1.0 / 1024;
constexpr double kPatienceAfterRefusal = 16;
// A stream's frame may be late by this much.
constexpr double kHarmlessSeconds = 1.5e-3;

}  // namespace

bool CaptureSchedule::note_misses(int count, bool hurries) {
  calls_ += count;
  const bool follows_hits = misses_ == 0;
  misses_ += count;
  rare_misses_ += count;
  if (hurries && patience_ <= kPatienceAfterRefusal) return true;
  if (follows_hits && has_attempted()) {
    if (is_a_loop_ && rare_misses_ > patience_) return true;
    since_miss_.emplace().end_call();
  }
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
  rare_misses_ = std::max(rare_misses_ - kLeastShareInALoop, 0.0);
  if (since_miss_) {
    since_miss_->begin_call();
    is_a_loop_ = !since_miss_->is_paced();
    since_miss_.reset();
  }
  if (count == kHitsThatPay) patience_ = kFirstPatience;
}

void CaptureSchedule::note_attempt(double seconds, bool was_refused) {
  seconds_ = seconds;
  postpone();
  patience_ = std::max(2 * patience_, was_refused ? kPatienceAfterRefusal : 0);
}

double Ration::balance_at(double now) const {
  return std::min(advance_, balance_ + share_ * (now - time_));
}

void Ration::spend(double seconds, double now) {
  balance_ = balance_at(now - seconds) - (1 - share_) * seconds;
  time_ = now;
}

}  // namespace torch_accel::policy
