#pragma once

#include "engines/pim/program.h"

namespace torch_accel::pim {

// Cuts the instructions into phases, and lays out the scratch memory, where slots that never live
// at the same time share their bytes. With `drives_products`, each product goes to the driver.
void schedule(Program& program, bool drives_products);

}  // namespace torch_accel::pim
