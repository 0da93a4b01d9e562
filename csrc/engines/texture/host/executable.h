#pragma once

#include "cpu/isa.h"
#include "engines/texture/program.h"
#include "graph/engine.h"

// The host target runs a program on the CPU's vector units, in one parallel region.

namespace torch_accel::texture::host {

// Why the program is beyond its limits.
graph::WhyNot exceeds_limits(const Program& program);

std::unique_ptr<graph::Executable> make_executable(cpu::Isa isa, const graph::Graph& graph,
                                                   const graph::Partition& partition,
                                                   int64_t threads);

}  // namespace torch_accel::texture::host
