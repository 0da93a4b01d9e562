#pragma once

#include "engines/texture/host/kernels.h"

namespace torch_accel::texture::host {

// Of a command that resizes, with ATen's positions and weights.
Taps taps_of(const Command& command, Axis axis);

}  // namespace torch_accel::texture::host
