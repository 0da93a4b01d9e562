#pragma once

#include "engines/pim/driver.h"
#include "engines/pim/host_matrix.h"

namespace torch_accel::pim {

// Runs the program's products on the driver, and the rest on the CPU.
void interpret(const HostRun& run, Driver& driver);

}  // namespace torch_accel::pim
