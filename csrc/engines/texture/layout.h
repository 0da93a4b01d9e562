#pragma once

#include "engines/texture/memory_plan.h"
#include "graph/engine.h"

namespace torch_accel::texture {

// Where the program's filters and activations are, with its stores one after the other.
graph::Layout layout_of(const Program& program, const MemoryPlan& memory);

}  // namespace torch_accel::texture
