#define TORCH_ACCEL_NEON

#include "engines/pim/sim/kernels_impl.h"

namespace torch_accel::pim::sim {

constinit const Kernels kNeonKernels = make_kernels<4>();

}  // namespace torch_accel::pim::sim
