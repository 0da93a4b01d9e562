#include "policy/autotuner.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/background.h"
#include "core/log.h"
#include "core/text.h"
#include "graph/scratch_frame.h"
#include "policy/calibration.h"

namespace torch_accel::policy {
namespace {

using core::concat;
using core::EngineKind;

// A call has to recur before it is worth any of this: often, or a few times if it is long.
constexpr int64_t kManyCalls = 8;
constexpr double kSecondsOfManyCalls = 0.005;
constexpr int64_t kFewCalls = 3;
constexpr double kSecondsOfFewCalls = 0.05;
// A launch and a wait take most of this, so a shorter call does not even open a device.
constexpr double kLeastSecondsForADevice = 100e-6;
// Of all calls that are being tuned, before a device is opened, and before one that has never been
// calibrated builds its kernels.
constexpr double kSecondsBeforeOpening = 0.1;
constexpr double kSecondsBeforeFirstBuild = 1;
// Layers of one shape share an autotuner, and each packs its weights in its first call.
constexpr int64_t kCallsToPackEveryLayer = 64;

std::atomic<double> tuned_seconds{0};

template <typename Result>
bool is_ready(const std::future<Result>& future) {
  return future.wait_for(std::chrono::seconds(0)) != std::future_status::timeout;
}

bool uses(const Plan* plan, const Engine& engine) {
  return plan != nullptr && std::ranges::any_of(plan->stages(), [&](const Plan::Stage& stage) {
           return stage.partition.engine == engine.kind();
         });
}

bool uses_a_device(const Plan* plan) {
  return plan != nullptr && std::ranges::any_of(plan->stages(), &Plan::Stage::is_on_a_device);
}

Context on_trial(Context context) {
  context.is_on_trial = true;
  return context;
}

std::vector<std::tuple<ValueId, EngineKind, bool>> engine_nodes(const Plan* plan) {
  std::vector<std::tuple<ValueId, EngineKind, bool>> found;
  if (plan == nullptr) return found;
  for (const auto& stage : plan->stages()) {
    if (!stage.executable) continue;
    for (const Node& node : stage.partition.nodes) {
      found.emplace_back(node.writes().front(), stage.partition.engine, stage.is_on_a_device);
    }
  }
  std::ranges::sort(found);
  return found;
}

// "texture and pim"
std::string engines_of(const Plan* plan, const Machine& machine) {
  std::vector<std::string_view> names;
  for (const Engine* engine : machine.engines) {
    if (uses(plan, *engine)) names.push_back(core::engine_name(engine->kind()));
  }
  return names.empty() ? "aten" : core::join(names, " and ");
}

// Rates that were taken on a busy machine must not bar an engine for good, so older ones are taken
// again before they do.
std::optional<Rates> fresh_rates(const std::string& identity) {
  const auto known = known_calibration(identity);
  const bool is_fresh = known && std::chrono::abs(std::chrono::system_clock::now() - known->time) <
                                     std::chrono::minutes(1);
  return is_fresh ? std::optional(known->rates) : std::nullopt;
}

WhyNot why_not_try(const Engine& engine, const Graph& graph, const Context& context) {
  WhyNot why_not = engine.unsuited(context);
  if (why_not) return why_not;
  for (const Node& node : graph.nodes) {
    if (!engine.attracts(node.head().op)) continue;
    why_not = engine.unable(graph, node, context);
    if (!why_not) break;
  }
  return why_not;
}

// Some drivers finish compiling a kernel at its first launch.
void warm_up(const Plan& plan) {
  ScratchFrame frame(plan.graph());
  core::OneThread alone;
  for (const Plan::Stage& stage : plan.stages()) {
    core::end_job_if_stopped();
    if (stage.is_on_a_device) frame.run(*stage.executable, alone);
  }
}

}  // namespace

std::deque<const Engine*> Autotuner::candidates(const Plan& ruled, bool host_runs,
                                                const Machine& machine, const Context& context) {
  std::deque<const Engine*> found;
  for (const Engine* engine : machine.engines) {
    if (!context.allows(engine->kind())) continue;
    const auto is_open = [&](const Plan::Stage& stage) {
      const auto needs_a_device = [&] { return engine->needs_a_device(on_trial(context)); };
      // The rules for the host hold; they only leave out cases that depend on the machine. But an
      // engine's device may beat its work on the host.
      if (host_runs && stage.engine != nullptr && !stage.is_on_a_device &&
          (stage.engine != engine || !needs_a_device())) {
        return false;
      }
      return std::ranges::any_of(stage.partition.nodes, [&](const Node& node) {
        if (node.head().pin || !engine->attracts(node.head().op)) return false;
        // Asking a device would open it.
        return needs_a_device() || !engine->unable(ruled.graph(), node, context);
      });
    };
    if (std::ranges::any_of(ruled.stages(), is_open)) {
      found.push_front(engine);  // A device has the most to gain.
    }
  }
  return found;
}

Autotuner::Autotuner(Graph graph, Context context, const Machine& machine, SharedPlan ruled,
                     std::deque<const Engine*> candidates)
    : graph_(std::move(graph)),
      context_(on_trial(std::move(context))),
      machine_(machine),
      candidates_(std::move(candidates)),
      retry_at_(machine.seconds_to_retry),
      ruled_(std::move(ruled)),
      champion_(ruled_) {}

Turn Autotuner::begin_turn(Pace pace) {
  const std::scoped_lock lock(mutex_);
  if (pace == Pace::kPaused) return {champion_, 0, false, phase_ == Phase::kSettled};
  if (phase_ == Phase::kSettled && !losers_.empty() && age_.seconds() > retry_at_) recall_losers();
  if (phase_ == Phase::kWaiting) pacing_.begin_call();
  while (advance(pace == Pace::kHurried)) {
  }
  if (phase_ == Phase::kSettled)
    return {champion_, turn_number_, champion_ && champion_ != ruled_, true};
  if (phase_ != Phase::kBenchmark) return {champion_, turn_number_, true, false};
  if (core::background_is_busy()) return {champion_, -1, true, false};
  return {benchmark_.is_challengers_turn() ? challenger_ : champion_, turn_number_, true, false};
}

void Autotuner::end_turn(const Turn& turn, double seconds, bool packed) {
  const std::scoped_lock lock(mutex_);
  if (phase_ == Phase::kWaiting) pacing_.end_call();
  if (phase_ != Phase::kSettled && phase_ != Phase::kBenchmark) {
    ++calls_;
    seconds_ += seconds;
    least_seconds_ = std::min(least_seconds_, seconds);
    tuned_seconds += seconds;
  }
  if (turn.number != turn_number_) return;  // Another thread has taken this turn.
  if (phase_ == Phase::kBenchmark) {
    ++turn_number_;
    benchmark_.record(seconds, packed);
    if (const auto verdict = benchmark_.verdict()) conclude(*verdict);
  } else if (phase_ == Phase::kSettled && champion_ != ruled_) {
    monitor_winner(seconds, packed);
  }
}

void Autotuner::recall_losers() {
  constexpr double kBackOff = 4;
  retry_at_ = kBackOff * age_.seconds();
  candidates_ = std::exchange(losers_, {});
  findings_.clear();
  has_doubted_ = false;
  phase_ = Phase::kWaiting;
}

// The weights may have begun to change between calls, or the device to be shared.
void Autotuner::monitor_winner(double seconds, bool packed) {
  if (++calls_as_winner_ <= kCallsToPackEveryLayer && packed) return;
  seconds_behind_ = std::max(seconds_behind_ + seconds - ruled_seconds_, 0.0);
  if (seconds_behind_ < most_calls_behind_ * ruled_seconds_) return;
  seconds_behind_ = 0;
  most_calls_behind_ *= 2;
  findings_.clear();
  challenger_ = std::exchange(champion_, ruled_);
  start_benchmark();
}

bool Autotuner::drop_failed(const Turn& turn, const std::string& problem) {
  const std::scoped_lock lock(mutex_);
  if (turn.plan == ruled_) return false;
  note(concat("the plan with ", engines_of(turn.plan.get(), machine_), " failed: ", problem));
  champion_ = ruled_;
  challenger_ = nullptr;
  candidates_.clear();
  losers_.clear();
  ++turn_number_;
  phase_ = Phase::kSettled;
  return true;
}

std::string Autotuner::findings() const {
  const std::scoped_lock lock(mutex_);
  return core::join(findings_, "; ");
}

bool Autotuner::advance(bool hurried) {
  try {
    if (phase_ == Phase::kWaiting) return try_next_candidate(hurried);
    if (phase_ == Phase::kProbing) return take_probes(hurried);
    return phase_ == Phase::kPlanning && take_plan(hurried);
  } catch (const std::exception& error) {
    dismiss_candidate("failed: " + core::first_line(error.what()));
    return true;
  }
}

template <typename Job>
auto Autotuner::prepare(bool hurried, Job job) const {
  const bool is_quick = hurried || !candidates_.front()->needs_a_device(context_);
  return is_quick ? std::async(std::launch::deferred, std::move(job))
                  : core::in_background(std::move(job));
}

bool Autotuner::try_next_candidate(bool hurried) {
  if (candidates_.empty()) {
    phase_ = Phase::kSettled;
    return false;
  }
  const bool recurs = (calls_ >= kFewCalls && (hurried || seconds_ >= kSecondsOfFewCalls)) ||
                      (calls_ >= kManyCalls && seconds_ >= kSecondsOfManyCalls);
  if (!recurs || (!hurried && pacing_.is_paced())) return false;
  const Engine& candidate = *candidates_.front();
  const bool opens_device = candidate.needs_a_device(context_) && !uses_a_device(champion_.get());
  const double due = is_new_machine_ ? kSecondsBeforeFirstBuild : kSecondsBeforeOpening;
  if (opens_device && least_seconds_ < kLeastSecondsForADevice) {
    dismiss_candidate("cannot gain on so short a call");
  } else if (opens_device && !hurried && tuned_seconds < due) {
    return false;
  } else if (const WhyNot why_not = why_not_try(candidate, graph_, context_)) {
    dismiss_candidate("was not tried, because " + *why_not);
  } else if (const auto known = known_calibration(candidate.identity(context_))) {
    start_planning(hurried, known->rates);
  } else if (!std::exchange(is_new_machine_, true)) {
    return true;
  } else {
    start_probing(hurried);
  }
  return true;
}

void Autotuner::start_probing(bool hurried) {
  probes_ = prepare(hurried, [&candidate = *candidates_.front(), context = context_] {
    return candidate.probes(context);
  });
  phase_ = Phase::kProbing;
}

bool Autotuner::take_probes(bool hurried) {
  if (!hurried && (!is_ready(probes_) || core::background_is_busy())) return false;
  const std::vector<Probe> probes = probes_.get();
  const std::string identity = candidates_.front()->identity(context_);
  const auto known = fresh_rates(identity);  // Another autotuner may have been quicker.
  start_planning(hurried, known ? *known : calibrate(identity, probes, machine_.threads));
  return true;
}

void Autotuner::start_planning(bool hurried, const Rates& rates) {
  costs_.of(EngineKind::kAten) = machine_.aten_rates();
  costs_.of(candidates_.front()->kind()) = rates;
  // An engine whose device has lost, or has not been tried, stays where the rules have put it.
  Context context = context_;
  context.is_on_trial =
      candidates_.front()->needs_a_device(context_) || uses_a_device(champion_.get());
  // The job holds copies, since the autotuner may be gone before it ends.
  proposal_ = prepare(hurried,
                      [graph = graph_, context, costs = costs_, engines = machine_.engines,
                       hurried]() mutable -> SharedPlan {
                        auto plan = make_plan(std::move(graph), engines, context, costs);
                        if (!hurried) warm_up(*plan);
                        return plan->engine_partitions() > 0 ? plan : nullptr;
                      });
  phase_ = Phase::kPlanning;
}

bool Autotuner::take_plan(bool hurried) {
  if (!hurried && !is_ready(proposal_)) return false;
  SharedPlan proposed = proposal_.get();
  if (engine_nodes(proposed.get()) != engine_nodes(champion_.get())) {
    challenger_ = std::move(proposed);
    start_benchmark();
    return false;
  }
  const Engine& candidate = *candidates_.front();
  if (uses(champion_.get(), candidate)) {
    dismiss_candidate("");
  } else if (std::exchange(has_doubted_, true) || fresh_rates(candidate.identity(context_))) {
    losers_.push_back(&candidate);
    dismiss_candidate("is estimated to be slower");
  } else {
    start_probing(hurried);
  }
  return true;
}

void Autotuner::dismiss_candidate(const std::string& why) {
  const EngineKind candidate = candidates_.front()->kind();
  if (!why.empty()) note(concat(core::engine_name(candidate), " ", why));
  costs_.of(candidate).reset();
  candidates_.pop_front();
  phase_ = Phase::kWaiting;
}

void Autotuner::start_benchmark() {
  benchmark_ = Benchmark(candidates_.empty());
  ++turn_number_;
  phase_ = Phase::kBenchmark;
}

void Autotuner::conclude(const Benchmark::Verdict& verdict) {
  const bool is_rematch = candidates_.empty();
  const auto result = [&](const SharedPlan& plan, double seconds) {
    // Two plans may differ only in where one engine runs.
    const bool is_ambiguous =
        engines_of(champion_.get(), machine_) == engines_of(challenger_.get(), machine_);
    return concat(core::time_text(seconds), " with ", engines_of(plan.get(), machine_),
                  is_ambiguous && uses_a_device(plan.get()) ? " on its device" : "");
  };
  note(concat("a call was measured at ", result(challenger_, verdict.challenger_seconds),
              ", against ", result(champion_, verdict.champion_seconds)));
  if (champion_ == ruled_) ruled_seconds_ = verdict.champion_seconds;
  const SharedPlan challenger = std::exchange(challenger_, nullptr);
  if (verdict.challenger_wins) champion_ = challenger;
  for (const Engine* engine : machine_.engines) {
    const bool was_tried =
        is_rematch ? uses(challenger.get(), *engine) : engine == candidates_.front();
    if (verdict.challenger_wins || !was_tried) continue;
    costs_.of(engine->kind()).reset();
    if (std::ranges::count(losers_, engine) == 0) losers_.push_back(engine);
  }
  if (!is_rematch) candidates_.pop_front();
  phase_ = Phase::kWaiting;
  if (verdict.challenger_wins && champion_ && core::logs(core::LogLevel::kInfo)) {
    core::log(core::LogLevel::kInfo,
              "new plan" + champion_->describe(core::logs(core::LogLevel::kDebug)));
  }
}

void Autotuner::note(const std::string& finding) {
  findings_.push_back(finding);
  core::log(core::LogLevel::kInfo, finding);
}

}  // namespace torch_accel::policy
