#include "pim/host_kernels_impl.h"

namespace torch_accel::pim {

constinit const HostKernels kAvx2Kernels = Kernels<8, 12>::table();

}  // namespace torch_accel::pim
