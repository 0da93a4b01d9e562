#pragma once

#include "core/memory.h"
#include "opencl/device.h"

namespace torch_accel::opencl {

// The buffer behind an accel storage, made on first need and brought up to date for `access`.
const Mem& buffer_of(Device& device, core::Memory& memory, core::Access access);

}  // namespace torch_accel::opencl
