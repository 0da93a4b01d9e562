#include "engines/pim/host_kernels_impl.h"

namespace torch_accel::pim {

constinit const HostKernels kAvx512Kernels = make_kernels<16, 24>();

}  // namespace torch_accel::pim
