#include "policy/autotuner.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/background.h"
#include "core/log.h"
#include "core/text.h"
#include "policy/calibration.h"
#include "graph/scratch_frame.h"

namespace torch_accel::graph {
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
// Of all contested calls, before a device is opened, and before one that has never been calibrated
// builds its kernels.
constexpr double kSecondsBeforeOpening = 0.1;
constexpr double kSecondsBeforeFirstBuild = 1;
// Layers of one shape share a contest, and each packs its weights in its first call.
constexpr int64_t kCallsToPackEveryLayer = 64;

std::atomic<double> contested_seconds{0};

template <typename Result>
bool is_ready(const std::future<Result>& future) {
  return future.wait_for(std::chrono::seconds(0)) != std::future_status::timeout;
}

bool uses(const Plan* plan, const Engine& engine) {
  return plan != nullptr && std::ranges::any_of(plan->stages(), [&](const Plan::Stage& stage) {
           return stage.partition.engine == engine.kind();
         });
}

std::vector<std::pair<ValueId, EngineKind>> engine_nodes(const Plan* plan) {
  std::vector<std::pair<ValueId, EngineKind>> found;
  if (plan == nullptr) return found;
  for (const auto& stage : plan->stages()) {
    if (!stage.executable) continue;
    for (const Node& node : stage.partition.nodes) {
      found.emplace_back(node.writes().front(), stage.partition.engine);
    }
  }
  std::ranges::sort(found);
  return found;
}

// "texture and pim"
std::string engines_of(const Plan* plan, const Host& host) {
  std::vector<std::string_view> names;
  for (const Engine* engine : host.engines) {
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

WhyNot objection_to(const Engine& engine, const Graph& graph, const Context& context) {
  WhyNot objection = engine.unsuited(context);
  if (objection) return objection;
  for (const Node& node : graph.nodes) {
    if (!engine.attracts(node.head().op)) continue;
    objection = engine.unable(graph, node, context);
    if (!objection) break;
  }
  return objection;
}

// Some drivers finish compiling a kernel at its first launch.
void warm_up(const Plan& plan) {
  ScratchFrame frame(plan.graph());
  core::OneThread alone;
  for (const Plan::Stage& stage : plan.stages()) {
    core::end_job_if_stopped();
    if (stage.executable && !stage.engine->works_on_host()) frame.run(*stage.executable, alone);
  }
}

}  // namespace

std::deque<const Engine*> Contest::rivals(const Plan& ruled, bool host_runs, const Host& host,
                                          const Context& context) {
  std::deque<const Engine*> found;
  for (const Engine* engine : host.engines) {
    const auto is_open = [&](const Plan::Stage& stage) {
      // A host engine's rules hold; they only leave out cases that depend on the machine.
      if (host_runs && stage.engine != nullptr && stage.engine->works_on_host()) return false;
      return std::ranges::any_of(stage.partition.nodes, [&](const Node& node) {
        if (node.head().pin || !engine->attracts(node.head().op)) return false;
        // Asking a device would open it.
        return !engine->works_on_host() || !engine->unable(ruled.graph(), node, context);
      });
    };
    if (context.allows(engine->kind()) && std::ranges::any_of(ruled.stages(), is_open)) {
      found.push_front(engine);  // A device has the most to gain.
    }
  }
  return found;
}

Contest::Contest(Graph graph, Context context, const Host& host, Entrant ruled,
                 std::deque<const Engine*> rivals)
    : graph_(std::move(graph)),
      context_(std::move(context)),
      host_(host),
      rivals_(std::move(rivals)),
      retry_at_(host.seconds_to_retry),
      ruled_(std::move(ruled)),
      champion_(ruled_) {}

Contest::Turn Contest::begin_turn(Pace pace) {
  const std::scoped_lock lock(mutex_);
  if (pace == Pace::kPaused) return {champion_, 0, false, phase_ == Phase::kSettled};
  if (phase_ == Phase::kSettled && !losers_.empty() && age_.seconds() > retry_at_) recall_losers();
  while (advance(pace == Pace::kHurried)) {
  }
  if (phase_ == Phase::kSettled)
    return {champion_, turn_number_, champion_ && champion_ != ruled_, true};
  if (phase_ != Phase::kTrial) return {champion_, turn_number_, true, false};
  if (core::background_is_busy()) return {champion_, -1, true, false};
  return {trial_.is_challengers_turn() ? challenger_ : champion_, turn_number_, true, false};
}

void Contest::end_turn(const Turn& turn, double seconds, bool packed) {
  const std::scoped_lock lock(mutex_);
  if (phase_ != Phase::kSettled && phase_ != Phase::kTrial) {
    ++calls_;
    seconds_ += seconds;
    least_seconds_ = std::min(least_seconds_, seconds);
    contested_seconds += seconds;
  }
  if (turn.number != turn_number_) return;  // Another thread has taken this turn.
  if (phase_ == Phase::kTrial) {
    ++turn_number_;
    trial_.record(seconds, packed);
    if (const auto verdict = trial_.verdict()) conclude(*verdict);
  } else if (phase_ == Phase::kSettled && champion_ != ruled_) {
    watch_winner(seconds, packed);
  }
}

void Contest::recall_losers() {
  constexpr double kBackOff = 4;
  retry_at_ = kBackOff * age_.seconds();
  rivals_ = std::exchange(losers_, {});
  findings_.clear();
  has_doubted_ = false;
  phase_ = Phase::kWaiting;
}

// The weights may have begun to change between calls, or the device to be shared.
void Contest::watch_winner(double seconds, bool packed) {
  if (++calls_as_winner_ <= kCallsToPackEveryLayer && packed) return;
  seconds_behind_ = std::max(seconds_behind_ + seconds - ruled_seconds_, 0.0);
  if (seconds_behind_ < most_calls_behind_ * ruled_seconds_) return;
  seconds_behind_ = 0;
  most_calls_behind_ *= 2;
  findings_.clear();
  challenger_ = std::exchange(champion_, ruled_);
  start_trial();
}

bool Contest::forfeit(const Turn& turn, const std::string& problem) {
  const std::scoped_lock lock(mutex_);
  if (turn.plan == ruled_) return false;
  note(concat("the plan with ", engines_of(turn.plan.get(), host_), " failed: ", problem));
  champion_ = ruled_;
  challenger_ = nullptr;
  rivals_.clear();
  losers_.clear();
  ++turn_number_;
  phase_ = Phase::kSettled;
  return true;
}

std::string Contest::findings() const {
  const std::scoped_lock lock(mutex_);
  return core::join(findings_, "; ");
}

bool Contest::advance(bool hurried) {
  try {
    if (phase_ == Phase::kWaiting) return meet_rival(hurried);
    if (phase_ == Phase::kProbing) return take_probes(hurried);
    return phase_ == Phase::kPlanning && take_plan(hurried);
  } catch (const std::exception& error) {
    dismiss_rival("failed: " + core::first_line(error.what()));
    return true;
  }
}

template <typename Job>
auto Contest::prepare(bool hurried, Job job) const {
  const bool is_quick = hurried || rivals_.front()->works_on_host();
  return is_quick ? std::async(std::launch::deferred, std::move(job))
                  : core::in_background(std::move(job));
}

bool Contest::meet_rival(bool hurried) {
  if (rivals_.empty()) {
    phase_ = Phase::kSettled;
    return false;
  }
  const bool recurs = (calls_ >= kFewCalls && (hurried || seconds_ >= kSecondsOfFewCalls)) ||
                      (calls_ >= kManyCalls && seconds_ >= kSecondsOfManyCalls);
  if (!recurs) return false;
  const Engine& rival = *rivals_.front();
  const bool opens_device = !rival.works_on_host() && !uses(champion_.get(), rival);
  const double due = is_new_machine_ ? kSecondsBeforeFirstBuild : kSecondsBeforeOpening;
  if (opens_device && least_seconds_ < kLeastSecondsForADevice) {
    dismiss_rival("cannot gain on so short a call");
  } else if (opens_device && !hurried && contested_seconds < due) {
    return false;
  } else if (const WhyNot objection = objection_to(rival, graph_, context_)) {
    dismiss_rival("was not tried, because " + *objection);
  } else if (const auto known = known_calibration(rival.identity(context_))) {
    start_planning(hurried, known->rates);
  } else if (!std::exchange(is_new_machine_, true)) {
    return true;
  } else {
    start_probing(hurried);
  }
  return true;
}

void Contest::start_probing(bool hurried) {
  probes_ = prepare(
      hurried, [&rival = *rivals_.front(), context = context_] { return rival.probes(context); });
  phase_ = Phase::kProbing;
}

bool Contest::take_probes(bool hurried) {
  if (!hurried && (!is_ready(probes_) || core::background_is_busy())) return false;
  const std::vector<Probe> probes = probes_.get();
  const std::string identity = rivals_.front()->identity(context_);
  const auto known = fresh_rates(identity);  // Another contest may have been quicker.
  start_planning(hurried, known ? *known : calibrate(identity, probes, host_.threads));
  return true;
}

void Contest::start_planning(bool hurried, const Rates& rates) {
  context_.costs.of(EngineKind::kAten) = host_.aten_rates();
  context_.costs.of(rivals_.front()->kind()) = rates;
  // The job holds copies, since the contest may be gone before it ends.
  proposal_ = prepare(
      hurried,
      [graph = graph_, context = context_, engines = host_.engines, hurried]() mutable -> Entrant {
        auto plan = std::make_shared<const Plan>(std::move(graph), engines, context);
        if (!hurried) warm_up(*plan);
        return plan->engine_partitions() > 0 ? plan : nullptr;
      });
  phase_ = Phase::kPlanning;
}

bool Contest::take_plan(bool hurried) {
  if (!hurried && !is_ready(proposal_)) return false;
  Entrant proposed = proposal_.get();
  if (engine_nodes(proposed.get()) != engine_nodes(champion_.get())) {
    challenger_ = std::move(proposed);
    start_trial();
    return false;
  }
  const Engine& rival = *rivals_.front();
  if (uses(champion_.get(), rival)) {
    dismiss_rival("");
  } else if (std::exchange(has_doubted_, true) || fresh_rates(rival.identity(context_))) {
    losers_.push_back(&rival);
    dismiss_rival("is estimated to be slower");
  } else {
    start_probing(hurried);
  }
  return true;
}

void Contest::dismiss_rival(const std::string& why) {
  const EngineKind rival = rivals_.front()->kind();
  if (!why.empty()) note(concat(core::engine_name(rival), " ", why));
  context_.costs.of(rival).reset();
  rivals_.pop_front();
  phase_ = Phase::kWaiting;
}

void Contest::start_trial() {
  trial_ = Trial(rivals_.empty());
  ++turn_number_;
  phase_ = Phase::kTrial;
}

void Contest::conclude(const Trial::Verdict& verdict) {
  const bool is_rematch = rivals_.empty();
  const auto result = [&](const Entrant& plan, double seconds) {
    return concat(core::time_text(seconds), " with ", engines_of(plan.get(), host_));
  };
  note(concat("a call was measured at ", result(challenger_, verdict.challenger_seconds),
              ", against ", result(champion_, verdict.champion_seconds)));
  if (champion_ == ruled_) ruled_seconds_ = verdict.champion_seconds;
  const Entrant challenger = std::exchange(challenger_, nullptr);
  if (verdict.challenger_wins) champion_ = challenger;
  for (const Engine* engine : host_.engines) {
    const bool was_tried = is_rematch ? uses(challenger.get(), *engine) : engine == rivals_.front();
    if (verdict.challenger_wins || !was_tried) continue;
    context_.costs.of(engine->kind()).reset();
    if (std::ranges::count(losers_, engine) == 0) losers_.push_back(engine);
  }
  if (!is_rematch) rivals_.pop_front();
  phase_ = Phase::kWaiting;
  if (verdict.challenger_wins && champion_ && core::logs(core::LogLevel::kInfo)) {
    core::log(core::LogLevel::kInfo,
              "new plan" + champion_->describe(core::logs(core::LogLevel::kDebug)));
  }
}

void Contest::note(const std::string& finding) {
  findings_.push_back(finding);
  core::log(core::LogLevel::kInfo, finding);
}

}  // namespace torch_accel::graph
