#pragma once

#include <ATen/core/TensorBase.h>

#include "graph/frame.h"

namespace torch_accel::aten {

// The shelf and version of a CPU tensor's storage. The version changes
// whenever the storage may have been written, and on every call if that cannot be known.
graph::WeightState watch_cpu_weight(const at::TensorBase& weight);

// Frees the storage's one hook slot, if it is ours. The storage then counts as written.
void stop_watching(const c10::Storage& storage);

}  // namespace torch_accel::aten
