#pragma once

#include "graph/ir.h"

namespace torch_accel::graph {

// Drops the nodes that no output depends on.
void remove_dead_nodes(Graph& graph);

// Joins a BatchNorm to the conv or product before it, where it costs one scale and shift per
// channel.
void fold_batch_norm(Graph& graph);

// Joins a full-size add to the layer or BatchNorm before it, and then an activation to any of
// those or to a function of two operands.
void fuse_epilogues(Graph& graph);

// All of the above, in order.
void optimize(Graph& graph);

}  // namespace torch_accel::graph
