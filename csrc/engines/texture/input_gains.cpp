#include "engines/texture/input_gains.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace torch_accel::texture {
namespace {

constexpr size_t kTaps = 9;
constexpr float kMostGain = 0x1p14F;  // Half can hold it.
// Trained filters weigh an input this much less in some outputs than in others.
constexpr float kUsualSpread = 32;
// The kernel bounds the inputs, and this the products.
constexpr float kLargestWeight = 0x1p32F;
// Up to this many of an output's weights can be zero by chance.
constexpr int kMostZeros = 3;
constexpr int kFixedPointBits = 10;

// A width that the compiler turns into vectors, and that divides every block.
constexpr size_t kWidth = 16;
using Floats = std::array<float, kWidth>;

struct Shares {
  float least = 1;
  float most = 0;
};

// kWidth neighbouring outputs of a block.
class Outputs {
 public:
  Outputs(const float* first, size_t inputs, size_t lanes)
      : first_(first), inputs_(inputs), lanes_(lanes), by_input_(inputs) {
    for (size_t tap = 0; tap < kTaps; ++tap) {
      for (size_t input = 0; input < inputs; ++input) note(row(tap * inputs + input), input);
    }
    for (const Floats& largest : by_input_) {
      for (size_t i = 0; i < kWidth; ++i) largest_[i] = std::max(largest_[i], largest[i]);
    }
  }

  // Takes in what an input weighs in each of them, beside that output's largest weight.
  void widen(size_t input, Shares& shares) const {
    for (size_t i = 0; i < kWidth; ++i) {
      if (largest_[i] == 0) continue;
      const float share = by_input_[input][i] / largest_[i];
      shares = {std::min(shares.least, share), std::max(shares.most, share)};
    }
  }

  // The zeros of pruned inputs and outputs do no harm.
  [[nodiscard]] bool suit_winograd(int64_t pruned_inputs) const {
    for (size_t i = 0; i < kWidth; ++i) {
      if (!(sums_[i] < kLargestWeight)) return false;
      if (largest_[i] == 0) continue;
      const auto zeros = static_cast<int64_t>(zeros_[i]) - pruned_inputs * int64_t{kTaps};
      if (zeros > kMostZeros || is_fixed_point(i)) return false;
    }
    return true;
  }

 private:
  [[nodiscard]] const float* row(size_t index) const { return first_ + index * lanes_; }

  void note(const float* row, size_t input) {
    Floats sizes;
    std::copy_n(row, kWidth, sizes.begin());
    Floats largest = by_input_[input];
    for (size_t i = 0; i < kWidth; ++i) {
      const float size = std::abs(sizes[i]);
      largest[i] = size > largest[i] ? size : largest[i];
      sums_[i] += size;
      zeros_[i] += size == 0 ? 1.0F : 0.0F;
    }
    by_input_[input] = largest;
  }

  // Whole numbers, or those over a power of two, as in a binomial blur.
  [[nodiscard]] bool is_fixed_point(size_t output) const {
    const double scale =
        std::ldexp(1.0, std::max(kFixedPointBits - std::ilogb(largest_[output]), 0));
    for (size_t index = 0; index < kTaps * inputs_; ++index) {
      const double scaled = row(index)[output] * scale;
      if (scaled != std::trunc(scaled)) return false;
    }
    return true;
  }

  const float* first_;
  size_t inputs_;
  size_t lanes_;
  std::vector<Floats> by_input_;  // The largest magnitudes.
  Floats largest_{};
  Floats sums_{};  // Of the magnitudes, which keeps NaN.
  Floats zeros_{};
};

}  // namespace

void find_input_gains(std::span<const float> taps, int64_t lanes, std::span<float> most,
                      std::span<float> least) {
  const size_t inputs = most.size();
  std::vector<Outputs> all;
  for (size_t block = 0; block < taps.size(); block += kTaps * inputs * lanes) {
    for (int64_t lane = 0; lane < lanes; lane += kWidth) {
      all.emplace_back(&taps[block + lane], inputs, lanes);
    }
  }
  std::vector<Shares> shares(inputs);
  for (const Outputs& outputs : all) {
    for (size_t i = 0; i < inputs; ++i) outputs.widen(i, shares[i]);
  }
  const int64_t pruned = std::ranges::count(shares, 0.0F, &Shares::most);
  if (!std::ranges::all_of(all, [&](const Outputs& each) { return each.suit_winograd(pruned); })) {
    return;
  }
  for (size_t i = 0; i < inputs; ++i) {
    most[i] = std::max(shares[i].most * kMostGain, 1.0F);
    least[i] = std::clamp(shares[i].least * kUsualSpread * kMostGain, 1.0F, most[i]);
  }
}

}  // namespace torch_accel::texture
