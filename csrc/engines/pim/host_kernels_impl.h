// Included once for each instruction set; see cpu/dispatch.h.

#include "engines/pim/multiply_kernels.h"
#include "engines/pim/pointwise_kernels.h"

namespace torch_accel::pim::HWY_NAMESPACE {

template <int Accumulators>
constexpr HostKernels make_kernels() {
  using Singles = MultiplyKernels<Accumulators, float>;
  using Halves = MultiplyKernels<Accumulators, Half>;
  using BFloats = MultiplyKernels<Accumulators, BFloat16>;
  return {{Singles::banks, Halves::banks, BFloats::banks},
          {Singles::rows, Halves::rows, BFloats::rows},
          PointwiseKernels::apply_gates,
          PointwiseKernels::map};
}

}  // namespace torch_accel::pim::HWY_NAMESPACE
