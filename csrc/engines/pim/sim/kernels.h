#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace torch_accel::pim::sim {

// The outputs of one of the host's banks, in a device's arithmetic. `x` is rounded to its format.
using Kernel = void (*)(const uint16_t* bank, const float* x, int64_t inputs, float* results);

struct Kernels {
  Kernel multiply[2][2];  // By Reduction and Format.
};

const Kernels& kernels_for(cpu::Isa isa);

}  // namespace torch_accel::pim::sim
