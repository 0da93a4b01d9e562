#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

namespace torch_accel::policy {

// Bounds what one call site loses on calls that gain nothing. Threads may race on it, which only
// moves the moment of a lookup or a plan.
class Budget {
 public:
  explicit Budget(int64_t most_plans) : most_plans_(most_plans) {}

  // A call like the latest ones, which were all left to ATen, is looked up only now and then.
  // `summary` should differ between calls that get different plans.
  bool allows_a_lookup(uint64_t summary) {
    const uint32_t repeats = summary == declined_.load(kRelaxed) ? repeats_.load(kRelaxed) + 1 : 0;
    repeats_.store(repeats, kRelaxed);
    return repeats < kCallsPerLookup || repeats % kCallsPerLookup == 0;
  }
  void note_lookup(uint64_t summary, bool was_declined) {
    declined_.store(was_declined ? summary : 0, kRelaxed);
  }

  // Shapes that never repeat, as those of a growing cache, must not cost a plan each. So a plan is
  // a debt, which calls pay off.
  bool spend_on_a_plan() {
    if (calls_owed_ >= kCallsPerPlan * most_plans_) return false;
    calls_owed_ += kCallsPerPlan;
    return true;
  }
  // One that gains more in one call than it has cost is no debt.
  void note_plan(bool pays_at_once) {
    last_plan_has_paid_ = pays_at_once;
    if (pays_at_once) calls_owed_ -= std::min(kCallsPerPlan, calls_owed_.load(kRelaxed));
  }
  // Whether a call with this key has come lately, or plans here pay even if none comes again.
  bool may_come_again(uint64_t key) {
    if (last_plan_has_paid_ || std::count(recent_.begin(), recent_.end(), key) > 0) return true;
    recent_.at(next_recent_++ % recent_.size()) = key;
    return false;
  }
  void note_call() {
    if (calls_owed_.load(kRelaxed) > 0) --calls_owed_;
  }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;
  static constexpr uint32_t kCallsPerLookup = 16;
  // Making a plan costs about as much as this many calls gain.
  static constexpr int64_t kCallsPerPlan = 256;

  int64_t most_plans_;
  std::atomic<uint64_t> declined_{0};
  std::atomic<uint32_t> repeats_{0};
  std::atomic<int64_t> calls_owed_{0};
  std::atomic<bool> last_plan_has_paid_{true};
  std::array<std::atomic<uint64_t>, 8> recent_{};
  std::atomic<size_t> next_recent_{0};
};

}  // namespace torch_accel::policy
