#pragma once

#include "opencl/api.h"
#include "opencl/device.h"

namespace torch_accel::opencl {

std::unique_ptr<Device> open_driver_device(cl_platform_id platform, cl_device_id device,
                                           DeviceInfo info);

}  // namespace torch_accel::opencl
