#pragma once

#include "policy/autotuner.h"
#include "policy/budget.h"
#include "policy/rules.h"

// Every answer to "is it worth it?", in the order in which a call meets them:
//   Interest   whether an eager op's sizes could gain at all
//   Budget     whether its call site can afford a lookup, or a new plan
//   Decision   which plan runs a traced graph, if any
//   place      whether an op that no plan has taken runs on its tensors' device

namespace torch_accel::policy {

// Why a call is left to the stock ops.
struct FallbackReason {
  std::string text;
  bool is_pinned = false;  // To ATen, so that it is no fallback.
  Work work{};             // Of a lone layer.
};

struct Request {
  bool is_region;    // Else it is a lone layer.
  bool may_measure;  // Whether its stock ops can be timed, and results may differ from run to run.
  // Whether the stock ops reach the host's engines one by one.
  bool stock_reaches_engines;
};

// How one graph runs, call after call. The fixed rules choose first. Where another engine could do
// better, an Autotuner then measures it. Threads may share it.
class Decision {
 public:
  // For a call that has no graph.
  explicit Decision(const std::string& reason) { leave_to_stock(reason); }
  // Throws UnmetPin.
  Decision(Graph graph, const Context& context, const Machine& machine, Request request);

  [[nodiscard]] Turn begin_turn(Pace pace) const {
    return autotuner_ ? autotuner_->begin_turn(pace) : Turn{ruled_};
  }
  // Only for a turn that is timed. `packed` says that the call had to pack weights.
  void end_turn(const Turn& turn, double seconds, bool packed) const {
    autotuner_->end_turn(turn, seconds, packed);
  }
  // The turn's plan has failed. Returns whether later turns will do without it.
  [[nodiscard]] bool drop_failed(const Turn& turn, const std::string& problem) const {
    return autotuner_ && autotuner_->drop_failed(turn, problem);
  }

  [[nodiscard]] bool is_measured() const { return autotuner_ != nullptr; }
  [[nodiscard]] bool may_have_a_plan() const { return ruled_ || autotuner_; }
  // Whether its plan costs less than the stock ops lose on a new shape.
  [[nodiscard]] bool pays_at_once() const;
  // For a turn without a plan.
  [[nodiscard]] FallbackReason reason() const;
  // What measuring has found, in brackets after a space. Empty before that.
  [[nodiscard]] std::string findings() const;
  // The fixed rules' choice, if the log is on.
  [[nodiscard]] const std::string& description() const { return description_; }

 private:
  void leave_to_stock(const std::string& reason);

  SharedPlan ruled_;
  std::string description_;
  FallbackReason reason_;
  std::unique_ptr<Autotuner> autotuner_;
};

// An op on a device's tensors. The policy asks only what it needs, since asking can be slow.
class LoneOp {
 public:
  struct Residence {
    double bytes_only_on_host = 0;
    double bytes_only_on_device = 0;
  };

  virtual ~LoneOp() = default;
  [[nodiscard]] virtual bool is_pinned_to_device() const = 0;
  [[nodiscard]] virtual bool must_be_deterministic() const = 0;
  [[nodiscard]] virtual Work work() const = 0;
  [[nodiscard]] virtual Residence residence() const = 0;
  [[nodiscard]] virtual bool device_is_open() const = 0;
  // Null, or why it does not open.
  [[nodiscard]] virtual const std::string* open_device() const = 0;
  [[nodiscard]] virtual bool device_is_the_host() const = 0;
  [[nodiscard]] virtual Rates device_rates() const = 0;
};

struct Verdict {
  bool runs_on_device;
  std::string_view reason;
};
Verdict place(const LoneOp& op, const core::Settings& settings, const Machine& machine);

}  // namespace torch_accel::policy
