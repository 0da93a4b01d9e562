#pragma once

#include <deque>
#include <future>
#include <mutex>

#include "core/stopwatch.h"
#include "policy/benchmark.h"
#include "policy/pacing.h"
#include "policy/placement.h"

namespace torch_accel::policy {

enum class Pace : uint8_t {
  kUsual,
  kHurried,  // Does at once, on this thread, what would wait for more calls or the background.
  kPaused,   // The call's time would mean nothing.
};

// How one call runs.
struct Turn {
  SharedPlan plan;  // Null for the stock ops.
  int64_t number = 0;
  bool is_timed = false;  // If so, `end_turn` wants its time.
  bool is_final = true;   // Whether the measuring is over, for now.
};

// Improves on the fixed rules for a call that keeps coming. Each engine in turn has the cost model
// propose a plan, which must then beat the present one on real calls. Kernels are built in the
// background meanwhile. A null plan stands for the stock ops.
class Autotuner {
 public:
  // The engines whose cost could change `ruled`, the fixed rules' plan. `host_runs` says whether
  // the nodes that it gives to the host's engines really get there.
  static std::deque<const Engine*> candidates(const Plan& ruled, bool host_runs,
                                              const Machine& machine, const Context& context);

  Autotuner(Graph graph, Context context, const Machine& machine, SharedPlan ruled,
            std::deque<const Engine*> candidates);

  Turn begin_turn(Pace pace);
  void end_turn(const Turn& turn, double seconds, bool packed);
  // The turn's plan has failed. Returns false if it is the fixed rules' own; or else goes back to
  // that for good.
  bool drop_failed(const Turn& turn, const std::string& problem);

  // What has been found, in a user's words. Empty before that.
  [[nodiscard]] std::string findings() const;

 private:
  enum class Phase : uint8_t { kWaiting, kProbing, kPlanning, kBenchmark, kSettled };

  // Each returns false if it has to wait.
  bool advance(bool hurried);
  bool try_next_candidate(bool hurried);
  bool take_probes(bool hurried);
  bool take_plan(bool hurried);

  template <typename Job>
  auto prepare(bool hurried, Job job) const;
  void start_probing(bool hurried);
  void start_planning(bool hurried, const Rates& rates);
  void dismiss_candidate(const std::string& why);
  void recall_losers();
  void monitor_winner(double seconds, bool packed);
  void start_benchmark();
  void conclude(const Benchmark::Verdict& verdict);
  void note(const std::string& finding);

  const Graph graph_;
  const Context context_;
  Costs costs_;
  const Machine& machine_;

  mutable std::mutex mutex_;
  Phase phase_ = Phase::kWaiting;
  std::deque<const Engine*> candidates_;  // The front one is being tried.
  std::deque<const Engine*> losers_;
  Pacing pacing_;
  core::Stopwatch age_;
  double retry_at_;
  const SharedPlan ruled_;
  SharedPlan champion_;
  SharedPlan challenger_;
  std::future<std::vector<Probe>> probes_;
  std::future<SharedPlan> proposal_;
  Benchmark benchmark_;
  int64_t turn_number_ = 0;
  int64_t calls_ = 0;
  double seconds_ = 0;
  double least_seconds_ = std::numeric_limits<double>::infinity();
  bool is_new_machine_ = false;
  bool has_doubted_ = false;  // The rates that spoke against a candidate.
  // A winner that falls far enough behind the fixed rules' time has to win again.
  double ruled_seconds_ = 0;
  double seconds_behind_ = 0;
  double most_calls_behind_ = 16;
  int64_t calls_as_winner_ = 0;
  std::vector<std::string> findings_;
};

}  // namespace torch_accel::policy
