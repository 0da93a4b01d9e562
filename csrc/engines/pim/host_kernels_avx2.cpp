#include "engines/pim/host_kernels_impl.h"

namespace torch_accel::pim {

constinit const HostKernels kAvx2Kernels = make_kernels<8, 12>();

}  // namespace torch_accel::pim
