#pragma once

#include "engines/pim/driver.h"
#include "graph/engine.h"

namespace torch_accel::pim {

// A partition as one program, with the weights that it keeps resident.
std::unique_ptr<graph::Executable> make_executable(const HostKernels& kernels, Driver& driver,
                                                   const graph::Graph& graph,
                                                   const graph::Partition& partition,
                                                   const graph::Context& context);

// The matrix as a driver can read it in place, without its address; nothing if it cannot.
std::optional<BoundMatrix> in_place_form(const graph::Value& weights, bool is_recurrent);

}  // namespace torch_accel::pim
