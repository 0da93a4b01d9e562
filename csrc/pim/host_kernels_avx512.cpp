#include "pim/host_kernels_impl.h"

namespace torch_accel::pim {

constinit const HostKernels kAvx512Kernels = Kernels<16, 24>::table();

}  // namespace torch_accel::pim
