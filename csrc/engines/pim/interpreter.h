#pragma once

#include "engines/pim/driver.h"
#include "engines/pim/host_matrix.h"

namespace torch_accel::pim {

// Runs the program's phases on the CPU's threads, and those that are driven on the driver.
void interpret(const HostRun& run, Driver& driver);

}  // namespace torch_accel::pim
