#pragma once

#include "policy/costs.h"

namespace torch_accel::opencl::ops {

// Calibrated on first need, once for a device and driver.
policy::Rates rates_of(int device);

}  // namespace torch_accel::opencl::ops
