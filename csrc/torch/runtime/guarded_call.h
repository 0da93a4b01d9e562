#pragma once

#include <atomic>
#include <optional>

#include "torch/runtime/guard.h"
#include "torch/runtime/specialization.h"

namespace torch_accel::aten {

using trace::Arguments;
using trace::Values;

// Remembers the latest call that an engine declined, so that its like is declined without a look
// at every argument. A call that only seems alike waits a few turns for its plan.
class RecentRefusal {
 public:
  // `summary` should differ between calls that get different plans.
  template <typename Attempt>
  std::optional<Values> unless_repeated(uint64_t summary, const Attempt& attempt) const {
    if (is_watched()) return attempt();
    constexpr auto kRelaxed = std::memory_order_relaxed;
    const uint32_t repeats = summary == summary_.load(kRelaxed) ? repeats_.load(kRelaxed) + 1 : 0;
    repeats_.store(repeats, kRelaxed);
    if (repeats >= kTurns && repeats % kTurns != 0) return std::nullopt;
    std::optional<Values> results = attempt();
    summary_.store(results ? 0 : summary, kRelaxed);
    return results;
  }

 private:
  static constexpr uint32_t kTurns = 16;
  mutable std::atomic<uint64_t> summary_{0};
  mutable std::atomic<uint32_t> repeats_{0};
};

// One eager op or one region, which is traced and planned once per combination of shapes, scalars,
// pins and settings.
class GuardedCall {
 public:
  // Runs the call's stock ops. With it, `auto` can measure them against the engines.
  using Stock = c10::function_ref<Values()>;

  explicit GuardedCall(Source source);

  [[nodiscard]] const std::string& name() const { return source_.name; }
  // A nearly free test for whether `run` is worth calling, given where the data is.
  [[nodiscard]] bool may_use_engines(bool on_accel) const;

  // The results, or nothing if the caller should run the stock ops. Throws graph::UnmetPin.
  [[nodiscard]] std::optional<Values> run(Arguments arguments, const Stock& stock = {}) const;
  // The same, behind the quick tests that suit a group.
  [[nodiscard]] std::optional<Values> run_group(Arguments arguments, const Stock& stock) const;

  // Says why the stock ops will run. Throws graph::UnmetPin if a lone layer must not run there.
  std::nullopt_t refuse(const Refusal& refusal, Arguments arguments) const;

 private:
  [[nodiscard]] core::Settings settings() const;
  [[nodiscard]] bool can_afford_a_plan(const core::Settings& settings) const;
  std::optional<Values> take_turn(const Specialization& found, Arguments arguments, Guard& guard,
                                  const Stock& stock) const;
  Values run(const graph::Plan& plan, const Specialization& found, Guard& guard) const;

  Source source_;
  std::vector<const graph::Engine*> candidates_;  // The engines that an anchor attracts.
  size_t most_plans_;
  mutable core::LruCache<const Specialization> specializations_;
  mutable std::atomic<int64_t> calls_owed_{0};  // For the plans made so far.
  RecentRefusal recent_refusal_;
};

}  // namespace torch_accel::aten
