#pragma once

#include "core/memory.h"
#include "opencl/device.h"

namespace torch_accel::opencl {

// The buffer behind an accel storage, made on first need and brought up to date for `access`
// by commands on that stream. It follows the other streams as far as it has to.
const Mem& buffer_of(Device& device, core::Memory& memory, core::Access access, int stream = 0);

}  // namespace torch_accel::opencl
