#pragma once

#include "graph/engine.h"
#include "texture/kernels.h"

namespace torch_accel::texture {

// A partition as a list of launches. Values are converted to texels where they enter and back
// where they leave; a run waits for the device before it returns.
std::unique_ptr<graph::Executable> make_executable(Kernels& kernels, const graph::Graph& graph,
                                                   const graph::Partition& partition);

}  // namespace torch_accel::texture
