#pragma once

#include <atomic>
#include <optional>

#include "core/lru_cache.h"
#include "graph/engine.h"
#include "trace/tracer.h"

namespace torch_accel::aten {

using trace::Arguments;
using trace::Values;

// A piece of a program that runs on the engines where it can: one eager op, or a TorchScript
// region. It is traced and planned once per combination of shapes, scalars and settings.
class GuardedCall {
 public:
  enum class Kind : uint8_t {
    kRecurrentOp,
    // Autograd has already recorded these two, so the engines need not care.
    kConvOp,
    kProductOp,
    kFusionGroup,
  };

  struct Source {
    std::string name;  // For the log.
    Kind kind;
    std::vector<graph::Op> anchors;  // The anchor ops that it may hold.
    // Runs the piece on placeholders. Any exception leaves the call to stock PyTorch.
    std::function<Values(trace::Tracer&, Values arguments)> trace;
  };

  explicit GuardedCall(Source source);

  // A nearly free test for whether `run` is worth calling, given where the data is.
  [[nodiscard]] bool may_use_engines(bool on_accel) const;

  // The results, or nothing if the caller should run the stock ops.
  [[nodiscard]] std::optional<Values> run(Arguments arguments) const;

 private:
  struct Specialization;

  [[nodiscard]] bool can_afford_a_plan(const core::Settings& settings) const;
  [[nodiscard]] std::shared_ptr<const Specialization> specialize(Arguments arguments,
                                                                 c10::Device device,
                                                                 const graph::Context& context,
                                                                 bool needs_gradients) const;

  Source source_;
  std::vector<const graph::Engine*> candidates_;  // The engines that an anchor attracts.
  size_t most_plans_;
  mutable core::LruCache<const Specialization> specializations_;
  mutable std::atomic<int64_t> calls_owed_{0};  // For the plans made so far.
};

// Remembers the latest call that an engine declined, so that its like is declined without a look
// at every argument. A call that only seems alike waits a few turns for its plan.
class RecentRefusal {
 public:
  // `summary` should differ between calls that get different plans.
  template <typename Attempt>
  std::optional<Values> unless_repeated(uint64_t summary, const Attempt& attempt) const {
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

}  // namespace torch_accel::aten
