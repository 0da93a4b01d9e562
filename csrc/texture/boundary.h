#pragma once

#include "graph/frame.h"
#include "texture/kernels.h"

namespace torch_accel::texture {

// How values enter and leave a partition. Accel tensors are used where they lie on the device;
// CPU tensors are copied through a scratch buffer.

Texture import_value(Kernels& kernels, graph::Frame& frame, const graph::Graph& graph,
                     graph::ValueId id);

// The result is complete once the queue has finished.
void export_value(Kernels& kernels, graph::Frame& frame, const graph::Graph& graph,
                  graph::ValueId id, const Texture& texture);

// Kernels index with ints, and add window terms to their coordinates.
constexpr int64_t kMostElements = int64_t{1} << 30;

// The most bytes in one buffer or image that the kernels can use.
int64_t largest_allocation(const opencl::DeviceInfo& device);

}  // namespace torch_accel::texture
