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
  // Making a plan costs about as much as `calls_per_plan` calls gain.
  Budget(int64_t most_plans, int64_t calls_per_plan)
      : most_plans_(most_plans), calls_per_plan_(calls_per_plan) {}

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

  // Shapes that never repeat must not cost a plan each. So a plan is a debt, which calls pay off.
  bool spend_on_a_plan() {
    if (calls_owed_ >= calls_per_plan_ * most_plans_) return false;
    calls_owed_ += calls_per_plan_;
    return true;
  }
  // One that gains more on one shape than it has cost is no debt.
  void forgive_a_plan() { calls_owed_ -= std::min(calls_per_plan_, calls_owed_.load(kRelaxed)); }
  void note_call() {
    if (calls_owed_.load(kRelaxed) > 0) --calls_owed_;
  }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;
  static constexpr uint32_t kCallsPerLookup = 16;

  int64_t most_plans_;
  int64_t calls_per_plan_;
  std::atomic<uint64_t> declined_{0};
  std::atomic<uint32_t> repeats_{0};
  std::atomic<int64_t> calls_owed_{0};
};

// When a module's new shapes get their plan. Until then its parts run by themselves, and reach
// their engines too. Threads may race on it, as on a Budget.
class Newcomers {
 public:
  static constexpr size_t kRemembered = 256;

  // One that repeats blocks gains little over them, and its plan costs as much as all of theirs.
  explicit Newcomers(bool repeats_blocks) : sightings_needed_(repeats_blocks ? 16 : 2) {}

  // For a call without a plan. `caller` tells apart the modules that share the plans.
  bool admits(uint64_t key, const void* caller) {
    if (last_plan_has_paid_) return true;
    auto* seen = std::ranges::find_if(recent_, [&](const auto& each) { return each.key == key; });
    if (seen == recent_.end()) {
      seen = &recent_.at(next_recent_++ % kRemembered);
      seen->key = key;
      seen->count = 0;
      maker_ = caller;
      newest_key_ = key;
    }
    // The next block has the same shapes.
    return (key == newest_key_ && caller != maker_) || ++seen->count >= sightings_needed_;
  }
  void note_plan(const void* plan, uint64_t key, const void* caller, bool pays_at_once) {
    last_plan_has_paid_ = pays_at_once;
    if (newest_key_.exchange(key) != key) maker_ = caller;
    newest_plan_ = pays_at_once ? nullptr : plan;
  }
  // Returns whether the newest plan has just paid, by serving a second module. The next shapes are
  // then likely to do the same.
  bool note_use(const void* plan, const void* caller) {
    if (plan != newest_plan_.load(std::memory_order_relaxed) || caller == maker_) return false;
    newest_plan_ = nullptr;
    last_plan_has_paid_ = true;
    return true;
  }

 private:
  struct Sighting {
    std::atomic<uint64_t> key{0};
    std::atomic<int> count{0};
  };

  int sightings_needed_;
  std::atomic<bool> last_plan_has_paid_{true};
  std::atomic<uint64_t> newest_key_{0};
  std::atomic<const void*> newest_plan_{nullptr};
  std::atomic<const void*> maker_{nullptr};  // Who first came with the newest key.
  std::array<Sighting, kRemembered> recent_{};
  std::atomic<size_t> next_recent_{0};
};

}  // namespace torch_accel::policy
