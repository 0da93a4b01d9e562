// Included once for each instruction set; see cpu/dispatch.h.

#include "engines/pim/conversion_kernels.h"
#include "engines/pim/multiply_kernels.h"
#include "engines/pim/pointwise_kernels.h"
#include "engines/pim/row_kernels.h"

namespace torch_accel::pim::HWY_NAMESPACE {

template <int Accumulators>
constexpr HostKernels make_kernels() {
  using Singles = MultiplyKernels<Accumulators, float>;
  using Halves = MultiplyKernels<Accumulators, Half>;
  using BFloats = MultiplyKernels<Accumulators, BFloat16>;
  return {{Singles::banks, Halves::banks, BFloats::banks},
          {Singles::rows, Halves::rows, BFloats::rows},
          {widen<float>, widen<Half>, widen<BFloat16>},
          {keep_floats, narrow_to_halves, narrow_to_bfloat16s},
          survey,
          PointwiseKernels::apply_gates,
          PointwiseKernels::map,
          RowKernels::sum,
          RowKernels::largest,
          RowKernels::normalize,
          RowKernels::softmax,
          RowKernels::weigh_by_query,
          RowKernels::weigh_by_key};
}

}  // namespace torch_accel::pim::HWY_NAMESPACE
