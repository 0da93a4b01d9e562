#include "engines/pim/sim/kernels_impl.h"

namespace torch_accel::pim::sim {

constinit const Kernels kAvx512Kernels = make_kernels<16>();

}  // namespace torch_accel::pim::sim
