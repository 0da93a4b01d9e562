#pragma once

#include "graph/ir.h"

namespace torch_accel::graph {

// Drops the nodes that no output depends on.
void remove_dead_nodes(Graph& graph);

// Joins a BatchNorm to the conv before it, where it costs one scale and shift per channel.
void fold_batch_norm(Graph& graph);

// Joins a full-size add, and then a ReLU, to the conv or elementwise step before them.
void fuse_epilogues(Graph& graph);

// All of the above, in order.
void optimize(Graph& graph);

}  // namespace torch_accel::graph
