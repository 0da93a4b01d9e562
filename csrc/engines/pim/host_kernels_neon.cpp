#define TORCH_ACCEL_NEON

#include "engines/pim/host_kernels_impl.h"

namespace torch_accel::pim {

constinit const HostKernels kNeonKernels = make_kernels<4, 24>();

}  // namespace torch_accel::pim
