#pragma once

#include "torch/runtime/guard.h"
#include "torch/runtime/observer.h"
#include "torch/runtime/outcome.h"
#include "torch/runtime/pins.h"
#include "torch/trace/tracer.h"

namespace torch_accel::runtime {

// A piece of a program that runs on the engines where it can.
struct Source {
  enum class Kind : uint8_t {
    kCompositeOp,  // A recurrent op or attention.
    // Autograd has already recorded these two, so the engines need not care.
    kConvOp,
    kProductOp,
    kModule,  // What it declines goes on to its parts.
    kScriptRegion,
    kDynamoRegion,  // Asking for the back end by name is the switch for CPU tensors.
  };

  std::string name;
  Kind kind;
  std::vector<graph::Op> anchors;  // The anchor ops that it may hold.
  // Runs the piece on placeholders. Any std::exception leaves the call to stock PyTorch.
  std::function<trace::Values(trace::Tracer&, trace::Values arguments)> trace;
  bool repeats_blocks = false;  // Of a module whose blocks could share one plan.

  [[nodiscard]] bool is_region() const { return kind >= Kind::kModule; }
};

// The plan cache of one eager op or one region, which is traced and planned once per combination
// of shapes, scalars, pins and settings.
class GuardedCall {
 public:
  explicit GuardedCall(Source source);

  [[nodiscard]] const std::string& name() const { return source_.name; }
  // A nearly free test for whether `run` is worth calling, given where the data is.
  [[nodiscard]] bool may_use_engines(bool on_accel) const;

  // With `may_measure`, `auto` may time the stock ops against the engines. Throws graph::UnmetPin.
  // `caller` tells apart the modules that share this.
  [[nodiscard]] Outcome run(trace::Arguments arguments, bool may_measure = false,
                            const void* caller = nullptr) const;
  // The same, behind the quick tests that suit a region.
  [[nodiscard]] Outcome run_region(trace::Arguments arguments) const;
  // Leaves the call to the stock ops. Throws graph::UnmetPin if a lone layer must not run there.
  [[nodiscard]] Outcome decline(const policy::FallbackReason& reason,
                                trace::Arguments arguments) const;

  // Skips `attempt` if calls with this `summary` have lately been declined.
  template <typename Attempt>
  Outcome within_budget(uint64_t summary, const Attempt& attempt) const {
    if (is_observed()) return attempt();
    if (!budget_.allows_a_lookup(summary)) return {};
    Outcome outcome = attempt();
    budget_.note_lookup(summary, !outcome.results && !outcome.timed);
    return outcome;
  }

 private:
  struct Entry {
    trace::Trace trace;  // Without its graph.
    policy::Decision decision;
    bool is_traced;
    size_t value_count;  // Of that graph.
  };

  [[nodiscard]] core::Settings settings() const;
  [[nodiscard]] std::shared_ptr<const Entry> make_entry(trace::Arguments arguments,
                                                        const Guard& guard, const Pins& pins,
                                                        bool may_measure) const;
  [[nodiscard]] std::shared_ptr<const Entry> keep(const core::Key& key,
                                                  std::shared_ptr<const Entry> entry) const;
  Outcome take_turn(const std::shared_ptr<const Entry>& entry, trace::Arguments arguments,
                    Guard& guard) const;
  trace::Values run(const graph::Plan& plan, const Entry& entry, Guard& guard) const;

  Source source_;
  std::vector<const graph::Engine*> candidates_;  // The engines that an anchor attracts.
  mutable core::LruCache<const Entry> entries_;
  mutable core::LruCache<const Entry> declined_;  // Apart, so that they evict no plan.
  mutable policy::Budget budget_;
  std::unique_ptr<policy::Newcomers> newcomers_;  // Of a module.
};

}  // namespace torch_accel::runtime
