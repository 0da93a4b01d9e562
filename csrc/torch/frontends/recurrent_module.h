#pragma once

#include "torch/runtime/guarded_call.h"

namespace torch_accel::frontends {

// The whole `forward` of one kind of torch.nn recurrent module, checks and reshapes included.
//
// The arguments are x, h? and c?. A cell's four weights and hidden_size follow; or else a layer's
// bias, num_layers, dropout, training, bidirectional, batch_first, input_size, hidden_size and
// proj_size, and then its weights. The one result is what `forward` returns.
const runtime::GuardedCall& recurrent_module(graph::Cell cell, bool is_cell);

}  // namespace torch_accel::frontends
