#pragma once

#include "engines/pim/host_matrix.h"

namespace torch_accel::pim {

void run_fused_sweep(const HostRun& run, const Sweep& sweep);

}  // namespace torch_accel::pim
