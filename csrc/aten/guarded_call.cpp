#include "aten/guarded_call.h"

#include <c10/core/GradMode.h>

#include <bit>

#include "aten/guard.h"
#include "aten/run_plan.h"
#include "aten/stock_scope.h"
#include "core/counters.h"
#include "core/error.h"
#include "core/fork.h"
#include "core/log.h"
#include "pim/engine.h"
#include "texture/engine.h"

namespace torch_accel::aten {
namespace {

constexpr size_t kMostPlansPerGroup = 64;
// All layers of a process share an eager op's plans.
constexpr size_t kMostEagerPlans = 512;
// Making a plan costs about as much as this many calls gain.
constexpr int64_t kCallsPerPlan = 256;

// In the order of preference. Never destroyed: plans and packs refer to them.
const std::array<const graph::Engine*, 2>& engines() {
  static const std::array<const graph::Engine*, 2> all{new pim::Engine, new texture::Engine};
  return all;
}

std::string first_line(const std::exception& error) {
  const std::string_view text = error.what();
  return std::string(text.substr(0, text.find('\n')));
}

}  // namespace

struct GuardedCall::Specialization {
  std::unique_ptr<graph::Plan> plan;  // Null if the stock ops should run.
  trace::Trace trace;                 // Its graph has moved into the plan.
};

GuardedCall::GuardedCall(Source source)
    : source_(std::move(source)),
      most_plans_(source_.kind == Kind::kFusionGroup ? kMostPlansPerGroup : kMostEagerPlans),
      specializations_(most_plans_) {
  std::ranges::copy_if(engines(), std::back_inserter(candidates_), [&](const auto* engine) {
    return std::ranges::any_of(source_.anchors, [&](graph::Op op) { return engine->attracts(op); });
  });
}

bool GuardedCall::may_use_engines(bool on_accel) const {
  const graph::Context context{core::settings(), on_accel ? 0 : graph::Context::kCpuTensors};
  // The log should say why an engine is not used.
  if (context.settings.log >= core::LogLevel::kInfo) return true;
  return std::ranges::any_of(candidates_,
                             [&](const auto* engine) { return engine->is_candidate(context); });
}

// Shapes that never repeat, as those of a growing cache, must not cost a plan each. A recurrent
// op gains more than that in one call.
bool GuardedCall::can_afford_a_plan(const core::Settings& settings) const {
  if (settings.placement == core::Placement::kAlways || source_.kind == Kind::kRecurrentOp)
    return true;
  if (calls_owed_ >= kCallsPerPlan * static_cast<int64_t>(most_plans_)) return false;
  calls_owed_ += kCallsPerPlan;
  return true;
}

std::optional<Values> GuardedCall::run(Arguments arguments) const {
  if (!dispatch_is_plain()) return std::nullopt;
  Guard guard;
  guard.key.reserve(8 * arguments.size() + 8);
  guard.tensors.reserve(2 * arguments.size());
  for (const c10::IValue& argument : arguments) {
    if (!guard.add(argument)) return std::nullopt;
  }
  const bool below_autograd = source_.kind == Kind::kConvOp || source_.kind == Kind::kProductOp;
  const bool needs_gradients =
      guard.requires_grad && !below_autograd && c10::GradMode::is_enabled();
  const graph::Context context{
      core::settings(), guard.device.is_cpu() ? graph::Context::kCpuTensors : guard.device.index(),
      source_.kind != Kind::kProductOp};
  guard.key.insert(
      guard.key.end(),
      {std::bit_cast<int64_t>(context.settings), static_cast<int64_t>(needs_gradients),
       static_cast<int64_t>(c10::get_default_dtype_as_scalartype()), core::fork_depth()});

  if (calls_owed_.load(std::memory_order_relaxed) > 0) --calls_owed_;
  auto found = specializations_.find(guard.key);
  if (!found) {
    if (!can_afford_a_plan(context.settings)) return std::nullopt;
    found = specializations_.insert(guard.key,
                                    specialize(arguments, guard.device, context, needs_gradients));
  }
  if (!found->plan) return std::nullopt;

  Values results = run_plan(*found->plan, found->trace, std::move(guard.tensors), guard.device);
  if (source_.kind == Kind::kFusionGroup) {
    core::count(core::Counter::kFusionGroups, found->plan->engine_partitions());
  }
  return results;
}

std::shared_ptr<const GuardedCall::Specialization> GuardedCall::specialize(
    Arguments arguments, c10::Device device, const graph::Context& context,
    bool needs_gradients) const {
  const auto report = [&](const std::string& text) {
    if (!core::logs(core::LogLevel::kInfo)) return;
    core::log(core::LogLevel::kInfo, core::concat("plan for ", source_.name, " on ", device, text));
  };
  const auto op_by_op = [&](const std::string& reason) {
    report("\n  none, so its ops are placed one by one (" + reason + ")");
    return std::make_shared<Specialization>();
  };
  if (needs_gradients) return op_by_op("gradients are needed; call under torch.no_grad()");

  trace::Trace trace;
  try {
    const StockScope stock;  // For the ops that run on dummies.
    trace::Tracer tracer(device);
    Values placeholders;
    for (const c10::IValue& argument : arguments)
      placeholders.push_back(tracer.add_input(argument));
    Values results = source_.trace(tracer, std::move(placeholders));
    trace = std::move(tracer).finish(std::move(results));
  } catch (const std::exception& error) {
    return op_by_op(first_line(error));
  }

  std::unique_ptr<graph::Plan> plan;
  try {
    plan = std::make_unique<graph::Plan>(std::move(trace.graph), engines(), context);
  } catch (const core::Error& error) {
    core::warn_once("some ops run on aten instead of their engine: " + error.problem());
    return op_by_op(first_line(error));
  }
  const bool uses_engines = plan->engine_partitions() > 0;
  if (uses_engines && context.settings.placement == core::Placement::kAuto && !plan->pays_off()) {
    return op_by_op("most of the work would be left to aten");
  }
  if (core::logs(core::LogLevel::kInfo)) report(plan->describe(core::logs(core::LogLevel::kDebug)));
  if (!uses_engines) return std::make_shared<Specialization>();
  return std::make_shared<Specialization>(std::move(plan), std::move(trace));
}

}  // namespace torch_accel::aten
