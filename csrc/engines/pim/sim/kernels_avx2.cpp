#include "engines/pim/sim/kernels_impl.h"

namespace torch_accel::pim::sim {

constinit const Kernels kAvx2Kernels = make_kernels<8>();

}  // namespace torch_accel::pim::sim
