#pragma once

#include <string>

#include "engines/pim/driver.h"

// The drivers beside the host's, by the number that the settings hold. They live for good, since
// plans and weights refer to them.

namespace torch_accel::pim {

struct Target {
  std::string name;
  std::unique_ptr<Driver> driver;
};

core::PimTarget add_target(Target target);
const Target& target_of(core::PimTarget number);

}  // namespace torch_accel::pim
