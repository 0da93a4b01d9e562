#pragma once

#include "engines/pim/multiply_kernels.h"
#include "engines/pim/pointwise_kernels.h"

namespace torch_accel::pim {
namespace {  // NOLINT(misc-anonymous-namespace-in-header): see simd.h.

// `Accumulators` is how many vector registers a tile of sums may take.
template <int Lanes, int Accumulators>
constexpr HostKernels make_kernels() {
  using Floats = MultiplyKernels<Lanes, Accumulators, float>;
  using Halves = MultiplyKernels<Lanes, Accumulators, Half>;
  using BFloats = MultiplyKernels<Lanes, Accumulators, BFloat16>;
  return {{Floats::banks, Halves::banks, BFloats::banks},
          {Floats::rows, Halves::rows, BFloats::rows},
          PointwiseKernels<Lanes>::apply_gates,
          PointwiseKernels<Lanes>::map};
}

}  // namespace
}  // namespace torch_accel::pim
