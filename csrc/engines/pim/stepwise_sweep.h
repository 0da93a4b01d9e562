#pragma once

#include "engines/pim/driver.h"
#include "engines/pim/host_matrix.h"

namespace torch_accel::pim {

// Gives the driver each step's products, and applies the gates on the CPU.
void run_stepwise_sweep(const HostRun& run, Driver& driver, const Sweep& sweep);

}  // namespace torch_accel::pim
