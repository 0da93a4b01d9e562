// Included once for each instruction set; see cpu/dispatch.h.

#include "cpu/simd_math.h"
#include "engines/pim/host_kernels.h"
#include "engines/pim/layout.h"

HWY_BEFORE_NAMESPACE();
namespace torch_accel::pim::HWY_NAMESPACE {
namespace {  // NOLINT(misc-anonymous-namespace-in-header): GCC then inlines more.

using namespace cpu::HWY_NAMESPACE;

// Sums, norms and softmax.
class RowKernels {
 public:
  // In doubles, so that a large mean does not swallow the deviations.
  static double sum(const float* x, int64_t length) {
    constexpr hn::ScalableTag<double> kDoubles;
    constexpr int kStep = hn::MaxLanes(kDoubles);
    const hn::Rebind<float, decltype(kDoubles)> floats;
    hn::Vec<decltype(kDoubles)> sums[4];
    for (auto& each : sums) each = hn::Zero(kDoubles);
    int64_t i = 0;
    for (; i + 4 * kStep <= length; i += 4 * kStep) {
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k)
        sums[k] += hn::PromoteTo(kDoubles, hn::LoadU(floats, x + i + k * kStep));
    }
    double total = hn::GetLane(hn::SumOfLanes(kDoubles, (sums[0] + sums[1]) + (sums[2] + sums[3])));
    for (; i < length; ++i) total += x[i];
    return total;
  }

  static float largest(const float* x, int64_t length) {
    Floats most = splat(x[0]);
    auto is_nan = hn::IsNaN(most);
    for (int64_t i = 0; i < length; i += kWidth) {
      const Floats next = padded(x + i, length - i, x[0]);
      most = hn::Max(most, next);
      is_nan = hn::Or(is_nan, hn::IsNaN(next));
    }
    return hn::AllFalse(kFloats, is_nan) ? lane_max(most) : __builtin_nanf("");
  }

  static void normalize(const float* x, const float* weight, const float* bias,
                        const graph::NormParams& params, float* to) {
    const int64_t length = params.length;
    const double share = 1 / static_cast<double>(length);
    const float mean = params.centers ? static_cast<float>(sum(x, length) * share) : 0;
    const double squares = sum_in_runs(length, [&](int64_t i) HWY_ATTR {
      const Floats deviation = padded(x + i, length - i, mean) - mean;
      return deviation * deviation;
    });
    // The sum is a float before it is divided, so that it overflows where ATen's does.
    const float scale = 1 / std::sqrt(static_cast<float>(squares) * static_cast<float>(share) +
                                      static_cast<float>(params.epsilon));
    for (int64_t i = 0; i < length; i += kWidth) {
      Floats y = (load_first(x + i, length - i) - mean) * scale;
      if (weight != nullptr) y *= load_first(weight + i, length - i);
      if (bias != nullptr) y += load_first(bias + i, length - i);
      store_first(to + i, y, length - i);
    }
  }

  static void softmax(const float* x, int64_t length, bool logarithmic, float* to) {
    const float most = largest(x, length);
    const double total = sum_in_runs(length, [&](int64_t i) HWY_ATTR {
      const Floats power = exp(padded(x + i, length - i, -kInfinity) - most);
      if (!logarithmic) store_first(to + i, power, length - i);
      return power;
    });
    const auto term = static_cast<float>(logarithmic ? std::log(total) : 1 / total);
    for (int64_t i = 0; i < length; i += kWidth) {
      const Floats y = load_first((logarithmic ? x : to) + i, length - i);
      store_first(to + i, logarithmic ? y - most - term : y * term, length - i);
    }
  }

  static void weigh_by_query(const Scores& scores) {
    for (int64_t query = 0; query < scores.queries; ++query) {
      const int64_t first = query * kGroupRows;
      const int64_t seen = std::clamp<int64_t>(query + scores.diagonal + 1, 0, scores.keys);
      Floats most = splat(scores.largest[query]);
      for (int64_t key = 0; key < scores.keys; key += kWidth) {
        const Floats score = where(hn::FirstN(kFloats, std::clamp<int64_t>(seen - key, 0, kWidth)),
                                   masked(scores, first + key), splat(-kInfinity));
        store(scores.first + first + key, score);
        most = hn::Max(most, score);
      }
      most = splat(lane_max(most));
      const Floats base = base_for(most);
      Floats total = hn::Zero(kFloats);
      for (float* at = scores.first + first; at < scores.first + first + scores.keys;
           at += kWidth) {
        const Floats weight = weight_of(load(at) - base);
        store(at, weight);
        total += weight;
      }
      scores.rescale[query] = hn::GetLane(weight_of(scores.largest[query] - base));
      scores.largest[query] = hn::GetLane(most);
      scores.total[query] =
          scores.total[query] * scores.rescale[query] + hn::GetLane(hn::SumOfLanes(kFloats, total));
    }
  }

  // Each lane is a query, so nothing crosses lanes.
  static void weigh_by_key(const Scores& given) {
    const Scores scores = given;  // The stores below could alias the original.
    const int64_t end = scores.keys * kGroupRows;
    for (int64_t query = 0; query < scores.queries; query += kWidth) {
      const Floats before = load(scores.largest + query);
      Floats most = before;
      for (int64_t key = 0; key < scores.keys; ++key) {
        Floats score = masked(scores, key * kGroupRows + query);
        if (const int64_t blind = key - scores.diagonal - query; blind > 0) {
          score = where(hn::FirstN(kFloats, std::min<int64_t>(blind, kWidth)), splat(-kInfinity),
                        score);
        }
        store(scores.first + key * kGroupRows + query, score);
        most = hn::Max(most, score);
      }
      const Floats base = base_for(most);
      Floats total = hn::Zero(kFloats);
#pragma GCC unroll 2
      for (int64_t i = query; i < end; i += kGroupRows) {
        const Floats weight = weight_of(load(scores.first + i) - base);
        store(scores.first + i, weight);
        total += weight;
      }
      const Floats rescale = weight_of(before - base);
      store(scores.rescale + query, rescale);
      store(scores.largest + query, most);
      store(scores.total + query, load(scores.total + query) * rescale + total);
    }
  }

 private:
  static HWY_INLINE float lane_max(Floats x) { return hn::GetLane(hn::MaxOfLanes(kFloats, x)); }

  static HWY_INLINE Floats padded(const float* x, int64_t count, float padding) {
    if (HWY_LIKELY(count >= kWidth)) return load(x);
    return where(hn::FirstN(kFloats, count), load_first(x, count), splat(padding));
  }

  // Of positive terms. Floats would lose the last of a long row.
  template <typename Term>
  static HWY_INLINE double sum_in_runs(int64_t length, const Term& term) {
    constexpr int64_t kRun = 64 * kWidth;
    double total = 0;
    for (int64_t first = 0; first < length; first += kRun) {
      Floats run = hn::Zero(kFloats);
      for (int64_t i = first; i < std::min(first + kRun, length); i += kWidth) run += term(i);
      total += hn::GetLane(hn::SumOfLanes(kFloats, run));
    }
    return total;
  }

  static HWY_INLINE Floats masked(const Scores& scores, int64_t index) {
    const Floats score = load(scores.first + index) * scores.scale;
    if (scores.mask == nullptr) return score;
    const Floats mask = load(scores.mask + index);
    return scores.replacement ? where(mask == 1, splat(*scores.replacement), score) : score + mask;
  }

  // While all keys are masked, minus infinity must not be subtracted from itself.
  static HWY_INLINE Floats base_for(Floats largest) {
    return hn::IfThenZeroElse(largest == -kInfinity, largest);
  }

  // e^x for x <= 0, with a relative error under 3e-7. Subnormal weights would slow the products.
  static HWY_INLINE Floats weight_of(Floats x) {
    constexpr float kRounder = 0x1.8p23F + 127;
    const Floats shifted = x * 1.44269504F + kRounder;
    const Floats n = shifted - kRounder;
    const Floats r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
    const Floats series =
        ((((r * 8.2892906e-3F + 4.1897822e-2F) * r + 0.16667652F) * r + 0.49999151F) * r +
         0.9999997F) *
            r +
        1;
    return hn::IfThenZeroElse(x < -87, series * from_bits(hn::ShiftLeft<23>(to_bits(shifted))));
  }
};

}  // namespace
}  // namespace torch_accel::pim::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
