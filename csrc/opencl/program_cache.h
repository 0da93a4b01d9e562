#pragma once

#include "core/disk_cache.h"
#include "opencl/device.h"

namespace torch_accel::opencl {

// The program from its cached binary, or else from source, which is then cached.
std::unique_ptr<Program> load_program(Device& device, const core::DiskCache& cache,
                                      const std::string& source, const std::string& options);

}  // namespace torch_accel::opencl
