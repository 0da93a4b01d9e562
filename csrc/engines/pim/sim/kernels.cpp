#include "engines/pim/sim/kernels.h"

#define HWY_TARGET_INCLUDE "engines/pim/sim/kernels.cpp"
#include "cpu/dispatch.h"
#include "cpu/simd.h"
#include "engines/pim/layout.h"
#include "engines/pim/sim/preset.h"

// float32 has over twice the digits of either format, so rounding its product or sum once more
// gives what an operation in the format would. No multiply may be fused with an add.

HWY_BEFORE_NAMESPACE();
namespace torch_accel::pim::sim::HWY_NAMESPACE {
namespace {

using namespace cpu::HWY_NAMESPACE;

template <typename Number>
class DeviceKernels {
 public:
  static void in_lanes(const uint16_t* bank, const float* x, int64_t inputs, float* results) {
    Floats sums[kLanes][kVectors];
    for (auto& lane : sums)
      for (Floats& sum : lane) sum = hn::Zero(kFloats);
    for (int64_t k = 0; k < inputs; ++k) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        Floats& sum = sums[k & (kLanes - 1)][v];
        sum = rounded(sum + rounded(product(bank, x, k, v)));
      }
    }
    for (int v = 0; v < kVectors; ++v) {
      Floats total = hn::Zero(kFloats);
      for (const auto& lane : sums) total += lane[v];
      store(results + v * kWidth, total);
    }
  }

  static void in_trees(const uint16_t* bank, const float* x, int64_t inputs, float* results) {
    Floats sums[kVectors];
    for (Floats& sum : sums) sum = hn::Zero(kFloats);
    const auto add_burst = [&](int64_t first, auto is_input) HWY_ATTR {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        sums[v] += tree<kLanes>(first, [&](int64_t k) HWY_ATTR {
          return is_input(k) ? product(bank, x, k, v) : hn::Zero(kFloats);
        });
      }
    };
    const int64_t whole = inputs - inputs % kLanes;
    for (int64_t k = 0; k < whole; k += kLanes) add_burst(k, [](int64_t /*k*/) { return true; });
    if (whole < inputs) add_burst(whole, [&](int64_t k) { return k < inputs; });
    for (int v = 0; v < kVectors; ++v) store(results + v * kWidth, rounded(sums[v]));
  }

 private:
  static constexpr int kVectors = kBankRows / kWidth;

  static Floats product(const uint16_t* bank, const float* x, int64_t k, int v) {
    return load(reinterpret_cast<const Number*>(bank) + k * kBankRows + v * kWidth) * x[k];
  }

  template <int Count, typename Term>
  [[gnu::always_inline]] static Floats tree(int64_t first, const Term& term) {
    if constexpr (Count == 1) {
      return term(first);
    } else {
      return tree<Count / 2>(first, term) + tree<Count / 2>(first + Count / 2, term);
    }
  }

  static Floats rounded(Floats x) {
    if constexpr (std::is_same_v<Number, BFloat16>) {
      const Bits odd = hn::ShiftRight<16>(to_bits(x)) & splat(1U);
      return where(hn::IsNaN(x), x,
                   from_bits((to_bits(x) + splat(0x7fffU) + odd) & splat(0xffff0000U)));
    } else if constexpr (kConvertsHalves) {
      return hn::PromoteTo(kFloats, hn::DemoteTo(hn::Rebind<Half, decltype(kFloats)>(), x));
    } else {
      // Beside 2^13 times its own power of two, a float's last place is that of a half.
      const Floats power = x & hn::Inf(kFloats);
      const Floats shifter = hn::Clamp(power, splat(0x1p-14F), splat(0x1p16F)) * 0x1p13F;
      // From 2^16 on, the first factor overflows.
      return hn::CopySignToAbs((hn::Abs(x) + shifter - shifter) * 0x1p112F * 0x1p-112F, x);
    }
  }
};

using Halves = DeviceKernels<Half>;
using BFloats = DeviceKernels<BFloat16>;
constexpr Kernels kKernels{
    {{Halves::in_lanes, BFloats::in_lanes}, {Halves::in_trees, BFloats::in_trees}}};

}  // namespace
}  // namespace torch_accel::pim::sim::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace torch_accel::pim::sim {

const Kernels& kernels_for(cpu::Isa isa) { return TORCH_ACCEL_FOR_ISA(isa, kKernels); }

}  // namespace torch_accel::pim::sim
#endif
