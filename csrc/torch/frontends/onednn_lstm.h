#pragma once

#include <optional>

#include "torch/trace/values.h"

namespace torch_accel::frontends {

// `lstm.input` on accel tensors, by the oneDNN op that the CPU uses for each layer and direction.
// Autograd then saves the script's own tensors, as it does there. Nothing if the CPU would not use
// that op. There must be no dropout.
std::optional<trace::Values> lstm_by_onednn(trace::Arguments arguments);

}  // namespace torch_accel::frontends
