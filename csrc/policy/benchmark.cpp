#include "policy/benchmark.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace torch_accel::policy {
namespace {

constexpr double kLeastGain = 1.04;
constexpr size_t kMostRounds = 11;

// Layers of one shape share a benchmark and pack one by one. Beyond this, the weights keep
// changing.
constexpr int64_t kMostPackingCalls = 64;
constexpr int64_t kFewestPackingCalls = 2;
constexpr double kMostPackingSeconds = 0.5;

double mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace

void Benchmark::record(double seconds, bool packed) {
  const bool is_patient =
      packing_calls_ < kFewestPackingCalls ||
      (packing_calls_ < kMostPackingCalls && packing_seconds_ < kMostPackingSeconds);
  if (packed && is_patient && !is_rematch_) {
    ++packing_calls_;
    packing_seconds_ += seconds;
    return;
  }
  turn_seconds_ += seconds;
  if (position_ % kCallsPerTurn == kCallsPerTurn - 1) {
    const double usual = std::exchange(turn_seconds_, 0) / kCallsPerTurn;
    (is_challengers_turn() ? challenger_ : champion_).push_back(is_rematch_ ? usual : seconds);
  }
  position_ = (position_ + 1) % (2 * kCallsPerTurn);
}

std::optional<Benchmark::Verdict> Benchmark::verdict() const {
  const size_t rounds = champion_.size();
  if (rounds < (is_rematch_ ? kMostRounds : 2) || position_ != 0) return std::nullopt;
  std::vector<double> gains(rounds);
  std::ranges::transform(champion_, challenger_, gains.begin(), std::divides());
  // The fewer the rounds, the further they must all be from a tie.
  const double margin = rounds < 4 ? 1.4 : 1.1;
  const auto [least, most] = std::ranges::minmax(gains);
  if (rounds < kMostRounds && least < margin && most > 1 / margin) return std::nullopt;
  const double gain = is_rematch_ ? mean(champion_) / mean(challenger_) : median(gains);
  const double seconds = is_rematch_ ? mean(champion_) : median(champion_);
  return Verdict{gain >= kLeastGain, seconds, seconds / gain};
}

}  // namespace torch_accel::policy
