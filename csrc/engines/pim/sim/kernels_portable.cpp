#include "engines/pim/sim/kernels_impl.h"

namespace torch_accel::pim::sim {

constinit const Kernels kPortableKernels = make_kernels<4>();

}  // namespace torch_accel::pim::sim
