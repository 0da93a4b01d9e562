#include "torch/runtime/guarded_call.h"

#include <ATen/Context.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include <bit>

#include "core/fork.h"
#include "engines/packs.h"
#include "torch/device/allocator.h"
#include "torch/explain/profiler.h"
#include "torch/explain/recorder.h"
#include "torch/runtime/engines.h"
#include "torch/runtime/guard.h"
#include "torch/runtime/pins.h"
#include "torch/runtime/run_plan.h"

namespace torch_accel::aten {
namespace {

using Kind = Source::Kind;
using Pace = graph::Contest::Pace;

constexpr size_t kMostPlansPerGroup = 64;
// All layers of a process share an eager op's plans.
constexpr size_t kMostEagerPlans = 512;
// Making a plan costs about as much as this many calls gain.
constexpr int64_t kCallsPerPlan = 256;

// Set while a contest times the stock ops, whose own contests must not disturb it.
thread_local bool is_timing_stock = false;

void append_pins(core::Key& key, const Pins& pins) {
  if (pins.region) key.push_back(static_cast<int64_t>(*pins.region));
  for (int64_t i = 0; i < std::ssize(pins.inputs); ++i) {
    const auto& pin = pins.inputs[i];
    if (!pin) continue;
    key.insert(key.end(), {i, static_cast<int64_t>(pin->engine),
                           static_cast<int64_t>(std::hash<std::string>{}(pin->owner))});
  }
}

std::vector<core::Side> sides_of(const trace::Tensors& tensors) {
  std::vector<core::Side> sides;
  for (const at::Tensor& tensor : tensors) {
    core::Memory* memory = memory_behind(tensor);
    sides.push_back(memory == nullptr ? core::Side::kHost : memory->side());
  }
  return sides;
}

// The first tensor with elements to speak of, which tells where a call's data is.
const at::Tensor* main_input(c10::ArrayRef<c10::IValue> values) {
  for (const c10::IValue& value : values) {
    const at::Tensor* found = nullptr;
    if (value.isTensor() && value.toTensor().defined() && value.toTensor().dim() > 0)
      found = &value.toTensor();
    if (value.isList()) found = main_input(value.toListRef());
    if (value.isTuple()) found = main_input(value.toTupleRef().elements());
    if (found != nullptr) return found;
  }
  return nullptr;
}

Pace pace_of_this_call() {
  if (is_timing_stock || Recorder::current() != nullptr || active_profiler() != nullptr) {
    return Pace::kPaused;
  }
  const Rehearsal* rehearsal = Rehearsal::current();
  return rehearsal != nullptr && rehearsal->hurries ? Pace::kHurried : Pace::kUsual;
}

Values time_stock(const GuardedCall::Stock& stock) {
  is_timing_stock = true;
  const auto reset = c10::make_scope_exit([] { is_timing_stock = false; });
  return stock();
}

}  // namespace

GuardedCall::GuardedCall(Source source)
    : source_(std::move(source)),
      most_plans_(source_.is_group() ? kMostPlansPerGroup : kMostEagerPlans),
      specializations_(most_plans_) {
  std::ranges::copy_if(host().engines, std::back_inserter(candidates_), [&](const auto* engine) {
    return std::ranges::any_of(source_.anchors, [&](graph::Op op) { return engine->attracts(op); });
  });
}

core::Settings GuardedCall::settings() const {
  core::Settings settings = core::settings();
  if (source_.kind == Kind::kCompiledGroup) settings.cpu_tensors = true;
  return settings;
}

bool GuardedCall::may_use_engines(bool on_accel) const {
  const core::Settings now = settings();
  const auto is_enabled = [&](const graph::Engine* engine) { return now.enabled(engine->kind()); };
  return ((on_accel || now.cpu_tensors) && std::ranges::any_of(candidates_, is_enabled)) ||
         is_watched();
}

// Shapes that never repeat, as those of a growing cache, must not cost a plan each. A recurrent
// op gains more than that in one call.
bool GuardedCall::can_afford_a_plan(const core::Settings& settings) const {
  if (settings.takes_all(core::EngineKind::kPim) || source_.kind <= Kind::kRecurrentOp) return true;
  if (calls_owed_ >= kCallsPerPlan * static_cast<int64_t>(most_plans_)) return false;
  calls_owed_ += kCallsPerPlan;
  return true;
}

std::nullopt_t GuardedCall::refuse(const Refusal& refusal, Arguments arguments) const {
  if (!is_watched() || source_.kind == Kind::kRecurrentModule) return std::nullopt;
  if (source_.is_group()) {
    if (Recorder* recorder = Recorder::current()) recorder->note_group(refusal.reason);
    // Without the switch its ops will not reach us, to report for themselves.
    const at::Tensor* input = main_input(arguments);
    if (source_.kind == Kind::kCompiledGroup && !core::settings().cpu_tensors &&
        !refusal.is_pinned && input != nullptr && input->is_cpu()) {
      report_fallback(source_.name, refusal.reason);
    }
    return std::nullopt;
  }
  trace::Tensors tensors = trace::tensors_in(arguments);
  // A trace, fake tensors and their like stand for a run that is still to come.
  if (!std::ranges::all_of(tensors, is_plain) || !(autocasts() || dispatch_is_plain()))
    return std::nullopt;
  const auto pin = pins_of(tensors).of_layer();
  // The opencl engine comes next, and speaks for itself.
  const bool is_left_to_opencl = pin == core::EngineKind::kOpencl &&
                                 std::ranges::any_of(tensors, &at::Tensor::is_privateuseone);
  if (pin && pin != core::EngineKind::kAten && !is_left_to_opencl) {
    throw graph::UnmetPin(source_.name, "", *pin,
                          pin == core::EngineKind::kOpencl ? graph::kNeedsAccel : refusal.reason);
  }
  note_refusal(pin ? Refusal{graph::kPinned, !is_left_to_opencl, refusal.work} : refusal);
  return std::nullopt;
}

std::optional<Values> GuardedCall::run(Arguments arguments, const Stock& stock) const {
  const Recorder::Pause pause(Recorder::current());
  if (!dispatch_is_plain()) {
    return refuse({kDispatchIsUnusual}, arguments);
  }
  Guard guard;
  guard.key.reserve(8 * arguments.size() + 8);
  guard.tensors.reserve(2 * arguments.size());
  for (const c10::IValue& argument : arguments) {
    if (!guard.add(argument)) return refuse({"an argument is no plain dense tensor"}, arguments);
  }
  const core::Settings now = settings();
  const bool records_gradients = guard.requires_grad && c10::GradMode::is_enabled();
  // A contest's turns on ATen would be errors, and its outcome differs from run to run.
  const bool may_contest = stock && !now.takes_all(core::EngineKind::kPim) &&
                           now.fallback != core::Fallback::kError &&
                           !at::globalContext().deterministicAlgorithms();
  const int64_t threads = host().threads.thread_count();
  const Pins pins = pins_of(guard.tensors);
  guard.key.insert(
      guard.key.end(),
      {std::bit_cast<int64_t>(now), static_cast<int64_t>(records_gradients),
       static_cast<int64_t>(may_contest), threads,
       static_cast<int64_t>(c10::get_default_dtype_as_scalartype()), core::fork_depth()});
  append_pins(guard.key, pins);

  if (calls_owed_.load(std::memory_order_relaxed) > 0) --calls_owed_;
  auto found = specializations_.find(guard.key);
  if (!found) {
    if (!pins.of_layer() && !can_afford_a_plan(now)) {
      return refuse({"its shapes change too often for a plan to pay"}, arguments);
    }
    const bool below_autograd = source_.kind == Kind::kConvOp || source_.kind == Kind::kProductOp;
    const graph::Context context{
        .settings = now,
        .device = guard.device.is_cpu() ? graph::Context::kCpuTensors : guard.device.index(),
        .weights_recur = source_.kind != Kind::kProductOp,
        .threads = threads,
        .sides = sides_of(guard.tensors)};
    found = specializations_.insert(
        guard.key, specialize(source_, arguments,
                              {guard.device, context, pins, records_gradients && !below_autograd,
                               may_contest}));
  }
  if (found->contest) return take_turn(*found, arguments, guard, stock);
  if (!found->plan) return refuse(found->refusal, arguments);
  return run(*found->plan, *found, guard);
}

std::optional<Values> GuardedCall::run_group(Arguments arguments, const Stock& stock) const {
  const at::Tensor* input = main_input(arguments);
  if (input == nullptr || !may_use_engines(input->is_privateuseone())) return std::nullopt;
  return recent_refusal_.unless_repeated(summarize(*input), [&] { return run(arguments, stock); });
}

std::optional<Values> GuardedCall::take_turn(const Specialization& found, Arguments arguments,
                                             Guard& guard, const Stock& stock) const {
  const graph::Contest::Turn turn = found.contest->begin_turn(pace_of_this_call());
  Rehearsal* rehearsal = Rehearsal::current();
  if (rehearsal != nullptr && !turn.is_final && !is_timing_stock) rehearsal->is_unsettled = true;
  if (!turn.plan && is_watched()) {
    Refusal refusal = found.refusal;
    const std::string findings = found.contest->findings();
    if (!findings.empty()) refusal.reason += " (" + findings + ")";
    refuse(refusal, arguments);
  }
  if (!turn.plan && !turn.is_timed) return std::nullopt;

  engines::TimedCall timed;
  const core::Stopwatch timer;
  Values results;
  try {
    results = turn.plan ? run(*turn.plan, found, guard) : time_stock(stock);
  } catch (const core::Error& error) {
    // A graph is pure, so the stock ops can start over.
    if (!turn.plan || !found.contest->forfeit(turn, error.problem())) throw;
    return refuse({error.problem()}, arguments);
  }
  if (turn.is_timed) found.contest->end_turn(turn, timer.seconds(), timed.has_packed);
  return results;
}

Values GuardedCall::run(const graph::Plan& plan, const Specialization& found, Guard& guard) const {
  if (Recorder* recorder = Recorder::current()) {
    if (source_.is_group()) recorder->note_group("");
    recorder->begin_plan(plan, found.context, guard.tensors, source_.is_group(),
                         found.contest ? found.contest->findings() : "");
  }
  Values results = run_plan(plan, found.trace, std::move(guard.tensors), guard.device);
  if (source_.is_group()) core::count(core::Counter::kFusionGroups, plan.engine_partitions());
  return results;
}

}  // namespace torch_accel::aten
