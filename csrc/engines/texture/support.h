#pragma once

#include "engines/texture/program.h"
#include "engines/texture/variant.h"
#include "graph/engine.h"

namespace torch_accel::texture {

inline constexpr const char* kOnlyOnTheHost = "it has no OpenCL kernel for this op";

// Why the program is beyond this device's limits.
graph::WhyNot exceeds_limits(const Program& program, const Variant& variant,
                             const opencl::DeviceInfo& device);

}  // namespace torch_accel::texture
