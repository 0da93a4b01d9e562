#pragma once

#include "policy/autotuner.h"

namespace torch_accel::aten {

// The engines in the order of preference, PyTorch's threads, and ATen's rates, which are calibrated
// on first need.
const graph::Host& host();

}  // namespace torch_accel::aten
