#pragma once

#include <functional>

#include "opencl/device.h"

namespace torch_accel::opencl {

struct FoundDevice {
  DeviceInfo info;
  std::function<std::unique_ptr<Device>()> open;
};

// The devices of all installed runtimes. If there is none, a core::Error says what to install.
// driver.cpp implements it, or no_driver.cpp in a build without OpenCL's headers.
std::vector<FoundDevice> find_devices();

}  // namespace torch_accel::opencl
