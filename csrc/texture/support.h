#pragma once

#include "graph/engine.h"
#include "texture/program.h"
#include "texture/variant.h"

namespace torch_accel::texture {

// Why the program is beyond this device's limits.
graph::Objection exceeds_limits(const Program& program, const Variant& variant,
                                const opencl::DeviceInfo& device);

}  // namespace torch_accel::texture
