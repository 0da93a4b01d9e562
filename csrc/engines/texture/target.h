#pragma once

#include "graph/engine.h"

namespace torch_accel::texture {

// Whether the settings choose OpenCL, whatever its device is.
bool asks_for_opencl(const core::Settings& settings);

// Whether convs go to an OpenCL device, or else to the host. For CPU tensors this opens nothing,
// unless the machine may have a GPU and the placement is 'always'.
bool uses_opencl(const graph::Context& context);

}  // namespace torch_accel::texture
