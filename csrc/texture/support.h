#pragma once

#include "graph/engine.h"
#include "texture/tiling.h"

namespace torch_accel::texture {

// Why no kernel computes this node, on any device.
graph::Objection lacks_kernel(const graph::Graph& graph, const graph::Node& node);

// Why the node is beyond this device's limits.
graph::Objection exceeds_limits(const graph::Graph& graph, const graph::Node& node,
                                const opencl::DeviceInfo& device, const Blocking& blocking);

}  // namespace torch_accel::texture
