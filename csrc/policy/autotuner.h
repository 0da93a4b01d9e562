#pragma once

#include <deque>
#include <future>
#include <mutex>

#include "core/stopwatch.h"
#include "graph/plan.h"
#include "policy/benchmark.h"

namespace torch_accel::graph {

// What a contest needs from the host program. It outlives every contest.
struct Host {
  std::span<const Engine* const> engines;
  core::Threads& threads;
  Rates (*aten_rates)();
  // An engine may have lost because the machine was busy. It is tried again after this long, and
  // then ever more rarely.
  double seconds_to_retry = 60;
};

// Improves on the fixed rules for a call that keeps coming. Each engine in turn has the cost model
// propose a plan, which must then beat the present one on real calls. Kernels are built in the
// background meanwhile. A null plan stands for the stock ops.
class Contest {
 public:
  using Entrant = std::shared_ptr<const Plan>;

  // The engines whose cost could change `ruled`, the fixed rules' plan. `host_runs` says whether
  // the nodes that it gives to the host's engines really get there.
  static std::deque<const Engine*> rivals(const Plan& ruled, bool host_runs, const Host& host,
                                          const Context& context);

  Contest(Graph graph, Context context, const Host& host, Entrant ruled,
          std::deque<const Engine*> rivals);

  enum class Pace : uint8_t {
    kUsual,
    kHurried,  // Does at once, on this thread, what would wait for more calls or the background.
    kPaused,   // The call's time would mean nothing.
  };
  struct Turn {
    Entrant plan;
    int64_t number;
    bool is_timed;  // If so, `end_turn` wants its time.
    bool is_final;  // Whether the measuring is over, for now.
  };
  Turn begin_turn(Pace pace);
  void end_turn(const Turn& turn, double seconds, bool packed);
  // The turn's plan has failed. Returns false if it is the fixed rules' own; or else goes back to
  // that for good.
  bool forfeit(const Turn& turn, const std::string& problem);

  // What has been found, in a user's words. Empty before that.
  [[nodiscard]] std::string findings() const;

 private:
  enum class Phase : uint8_t { kWaiting, kProbing, kPlanning, kTrial, kSettled };

  // Each returns false if it has to wait.
  bool advance(bool hurried);
  bool meet_rival(bool hurried);
  bool take_probes(bool hurried);
  bool take_plan(bool hurried);

  template <typename Job>
  auto prepare(bool hurried, Job job) const;
  void start_probing(bool hurried);
  void start_planning(bool hurried, const Rates& rates);
  void dismiss_rival(const std::string& why);
  void recall_losers();
  void watch_winner(double seconds, bool packed);
  void start_trial();
  void conclude(const Trial::Verdict& verdict);
  void note(const std::string& finding);

  const Graph graph_;
  Context context_;
  const Host& host_;

  mutable std::mutex mutex_;
  Phase phase_ = Phase::kWaiting;
  std::deque<const Engine*> rivals_;  // The front one is being tried.
  std::deque<const Engine*> losers_;
  core::Stopwatch age_;
  double retry_at_;
  const Entrant ruled_;
  Entrant champion_;
  Entrant challenger_;
  std::future<std::vector<Probe>> probes_;
  std::future<Entrant> proposal_;
  Trial trial_;
  int64_t turn_number_ = 0;
  int64_t calls_ = 0;
  double seconds_ = 0;
  double least_seconds_ = std::numeric_limits<double>::infinity();
  bool is_new_machine_ = false;
  bool has_doubted_ = false;  // The rates that spoke against a rival.
  // A winner that falls far enough behind the fixed rules' time has to win again.
  double ruled_seconds_ = 0;
  double seconds_behind_ = 0;
  double most_calls_behind_ = 16;
  int64_t calls_as_winner_ = 0;
  std::vector<std::string> findings_;
};

}  // namespace torch_accel::graph
