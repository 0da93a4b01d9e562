#include "aten/guarded_call.h"

#include <c10/core/GradMode.h>

#include <bit>

#include "aten/guard.h"
#include "aten/run_plan.h"
#include "core/counters.h"
#include "core/fork.h"
#include "core/log.h"
#include "pim/engine.h"
#include "texture/engine.h"

namespace torch_accel::aten {
namespace {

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
  std::unique_ptr<graph::Plan> plan;  // Null if no engine takes any part.
  Values results;
  Tracer::Meanings meanings;
};

GuardedCall::GuardedCall(Source source)
    : source_(std::move(source)), specializations_(source_.most_plans) {
  std::ranges::copy_if(engines(), std::back_inserter(candidates_), [&](const auto* engine) {
    return std::ranges::any_of(source_.anchors,
                               [&](graph::Op op) { return engine->implements(op); });
  });
}

bool GuardedCall::may_use_engines(bool on_accel) const {
  const graph::Context context{core::settings(), on_accel ? 0 : graph::Context::kCpuTensors};
  // The log should say why an engine is not used.
  if (context.settings.log >= core::LogLevel::kInfo) return true;
  return std::ranges::any_of(candidates_,
                             [&](const auto* engine) { return engine->is_candidate(context); });
}

std::optional<Values> GuardedCall::run(c10::ArrayRef<c10::IValue> arguments) const {
  if (!dispatch_is_plain()) return std::nullopt;
  Guard guard;
  guard.key.reserve(16 * arguments.size());
  guard.tensors.reserve(2 * arguments.size());
  for (const c10::IValue& argument : arguments) {
    if (!guard.add(argument)) return std::nullopt;
  }
  const bool needs_gradients =
      guard.requires_grad && !source_.below_autograd && c10::GradMode::is_enabled();
  const graph::Context context{
      core::settings(), guard.device.is_cpu() ? graph::Context::kCpuTensors : guard.device.index()};
  guard.key.insert(guard.key.end(), {std::bit_cast<int64_t>(context.settings),
                                     static_cast<int64_t>(needs_gradients), core::fork_depth()});

  auto found = specializations_.find(guard.key);
  if (!found) {
    found = specializations_.insert(guard.key,
                                    specialize(arguments, guard.device, context, needs_gradients));
  }
  if (!found->plan) return std::nullopt;

  const auto values = run_plan(*found->plan, std::move(guard.tensors), guard.device);
  if (source_.is_fusion_group) {
    core::count(core::Counter::kFusionGroups, found->plan->engine_partitions());
  }
  const auto resolve = [&](const at::Tensor& placeholder) {
    return values[found->meanings.at(placeholder.unsafeGetTensorImpl())];
  };
  Values results;
  results.reserve(found->results.size());
  for (const c10::IValue& result : found->results)
    results.push_back(replace_tensors(result, resolve));
  return results;
}

std::shared_ptr<const GuardedCall::Specialization> GuardedCall::specialize(
    c10::ArrayRef<c10::IValue> arguments, c10::Device device, const graph::Context& context,
    bool needs_gradients) const {
  const auto report = [&](const std::string& text) {
    if (!core::logs(core::LogLevel::kInfo)) return;
    core::log(core::LogLevel::kInfo, core::concat("plan for ", source_.name, " on ", device, text));
  };
  auto result = std::make_shared<Specialization>();
  if (needs_gradients) {
    report("\n  aten: all (gradients are needed; call under torch.no_grad())");
    return result;
  }

  Tracer::Trace trace;
  try {
    Tracer tracer(device);
    Values placeholders;
    for (const c10::IValue& argument : arguments)
      placeholders.push_back(tracer.add_input(argument));
    Values results = source_.trace(tracer, std::move(placeholders));
    trace = std::move(tracer).finish(std::move(results));
  } catch (const std::exception& error) {
    report("\n  aten: all (" + first_line(error) + ")");
    return result;
  }

  auto plan = std::make_unique<graph::Plan>(std::move(trace.graph), engines(), context);
  if (core::logs(core::LogLevel::kInfo)) report(plan->describe(core::logs(core::LogLevel::kDebug)));
  if (plan->engine_partitions() > 0) {
    *result = {std::move(plan), std::move(trace.results), std::move(trace.meanings)};
  }
  return result;
}

}  // namespace torch_accel::aten
