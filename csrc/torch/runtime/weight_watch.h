#pragma once

#include <ATen/core/TensorBase.h>

#include "graph/frame.h"

namespace torch_accel::runtime {

// The pack cache of a tensor's storage, and what PyTorch knows of writes to it.
graph::WeightState weight_state_of(const at::TensorBase& weight);

// Frees a CPU storage's one hook slot, if it is ours. The storage then counts as written.
void stop_watching(const c10::Storage& storage);

// Frees the packs of CPU weights that have died since the last sweep.
void release_dead_packs();

}  // namespace torch_accel::runtime
