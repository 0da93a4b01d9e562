#pragma once

#include "engines/pim/emitter.h"

namespace torch_accel::pim {

// The whole partition as one program.
Program lower(const graph::Graph& graph, const graph::Partition& partition);

// The steps with weights, in lower_layers.cpp.
void lower_recurrent(Emitter& out, const graph::Step& step);
void lower_matmul(Emitter& out, const graph::Step& step);
void lower_conv1d(Emitter& out, const graph::Step& step);

}  // namespace torch_accel::pim
