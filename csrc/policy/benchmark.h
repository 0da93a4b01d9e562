#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace torch_accel::policy {

// Compares two ways to run a call on the program's own calls. They take turns of two calls, of
// which the first only refills the caches. Rounds are compared, since a machine's speed drifts.
class Benchmark {
 public:
  // A rematch counts all that a call costs, packing and cold caches included.
  explicit Benchmark(bool is_rematch = false) : is_rematch_(is_rematch) {}

  [[nodiscard]] bool is_challengers_turn() const { return position_ < kCallsPerTurn; }
  // Of the side whose turn it is. `packed` says that the call had to pack weights.
  void record(double seconds, bool packed);

  struct Verdict {
    bool challenger_wins;
    double champion_seconds;
    double challenger_seconds;
  };
  // Nothing while it takes more calls. The champion keeps its place unless it is clearly beaten.
  [[nodiscard]] std::optional<Verdict> verdict() const;

 private:
  static constexpr int kCallsPerTurn = 2;

  bool is_rematch_;
  double turn_seconds_ = 0;
  int position_ = 0;  // In the round.
  std::vector<double> champion_;
  std::vector<double> challenger_;
  int64_t packing_calls_ = 0;
  double packing_seconds_ = 0;
};

}  // namespace torch_accel::policy
