#include "core/log.h"
#include "core/text.h"
#include "graph/pins.h"
#include "policy/policy.h"

namespace torch_accel::policy {
namespace {

// Of a plan that leaves everything to ATen: what holds for a lone layer, or for a region's light
// ops.
FallbackReason reason_in(const Plan& plan, bool is_region) {
  FallbackReason reason{"no layer next to it runs on an engine", true};
  for (const Plan::Stage& stage : plan.stages()) {
    if (!is_region) reason.work += aten_work(plan.graph(), stage.partition.nodes);
    for (const Node& node : stage.partition.nodes) {
      if (!node.head().is_layer()) continue;
      reason.is_pinned = reason.is_pinned && node.head().pin;
      if (!is_region) reason.text = stage.partition.reason;
    }
  }
  return reason;
}

// Whether running it beats running the ops one by one, or a pin asks for it.
bool pays_off(const Plan& plan) {
  // A graph cannot write in place, which costs large values more than fusing saves on small ones.
  constexpr int64_t kMostElementsOnAten = int64_t{1} << 17;
  int64_t elements = 0;
  for (const Plan::Stage& stage : plan.stages()) {
    for (const Node& node : stage.partition.nodes) {
      if (stage.engine == nullptr) {
        elements += plan.graph()[node.writes()[0]].elements();
      } else if (node.head().pin || stage.engine->has_own_layout()) {
        return true;
      }
    }
  }
  return elements <= kMostElementsOnAten;
}

}  // namespace

Decision::Decision(Graph graph, const Context& context, const Machine& machine, Request request) {
  SharedPlan plan;
  try {
    plan = make_plan(graph, machine.engines, context);
  } catch (const UnmetPin&) {
    throw;
  } catch (const core::Error& error) {
    core::warn_once("some ops run on aten instead of their engine: " + error.problem());
    leave_to_stock(core::first_line(error.what()));
    return;
  }
  reason_ = reason_in(*plan, request.is_region);
  const bool uses_engines = plan->engine_partitions() > 0;
  const bool is_left = uses_engines && !is_forced(context.settings) && !pays_off(*plan);
  if (is_left) {
    leave_to_stock("most of its group would be left to aten, so that is not fused");
  } else {
    if (core::logs(core::LogLevel::kInfo))
      description_ = plan->describe(core::logs(core::LogLevel::kDebug));
    if (uses_engines) ruled_ = plan;
  }

  // Turns on ATen would be errors under that option.
  if (!request.may_measure || is_forced(context.settings) ||
      context.settings.fallback == core::Fallback::kError) {
    return;
  }
  auto candidates =
      Autotuner::candidates(*plan, !is_left || request.stock_reaches_engines, machine, context);
  if (candidates.empty()) return;
  autotuner_ = std::make_unique<Autotuner>(std::move(graph), context, machine, ruled_,
                                           std::move(candidates));
}

void Decision::leave_to_stock(const std::string& reason) {
  reason_.text = reason;
  description_ = "\n  none, so its ops are placed one by one (" + reason + ")";
}

// ATen generates code for each new shape of a conv, which takes longer than planning one.
bool Decision::pays_at_once() const {
  constexpr int64_t kOpsPerConv = 16;
  if (!ruled_) return false;
  int64_t balance = 0;
  for (const Plan::Stage& stage : ruled_->stages()) {
    balance -= stage.op_count;
    if (stage.engine == nullptr || !stage.engine->has_own_layout() || stage.is_on_a_device)
      continue;
    balance += kOpsPerConv * std::ranges::count_if(stage.partition.nodes, [](const Node& node) {
                 return is_conv(node.head().op);
               });
  }
  return balance > 0;
}

FallbackReason Decision::reason() const {
  return {reason_.text + findings(), reason_.is_pinned, reason_.work};
}

std::string Decision::findings() const {
  const std::string text = autotuner_ ? autotuner_->findings() : "";
  return text.empty() ? text : " (" + text + ")";
}

}  // namespace torch_accel::policy
