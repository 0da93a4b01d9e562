#pragma once

#include "engines/texture/memory_plan.h"
#include "graph/schedule.h"

namespace torch_accel::texture {

// Brings independent commands together in waves, so that the memory plan keeps them apart and they
// can run at once. A program that is one chain stays as it is.
void order_in_waves(Program& program);

// From the memory that each command reads and writes, which the plan may have given to many slots.
graph::Dependencies dependencies_of(const Program& program, const MemoryPlan& memory);

}  // namespace torch_accel::texture
