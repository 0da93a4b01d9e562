#pragma once

#include "engines/texture/kernels.h"
#include "graph/engine.h"

namespace torch_accel::texture {

// A partition as a list of launches over planned memory. A run waits for the device once, before it
// returns. Throws core::Error if a kernel does not build.
std::unique_ptr<graph::Executable> make_executable(Kernels& kernels, const graph::Graph& graph,
                                                   const graph::Partition& partition,
                                                   const graph::Context& context);

}  // namespace torch_accel::texture
