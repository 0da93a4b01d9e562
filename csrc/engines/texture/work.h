#pragma once

#include "engines/texture/variant.h"
#include "graph/engine.h"

namespace torch_accel::texture {

// What the partition's program does, with its conversions and its transfers.
graph::Work work_of(const graph::Graph& graph, const graph::Partition& partition,
                    const graph::Context& context, const opencl::DeviceInfo& device);

}  // namespace torch_accel::texture
