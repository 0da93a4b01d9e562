#pragma once

#include <cstdint>

namespace torch_accel::pim::sim {

// The outputs of one of the host's banks, in a device's arithmetic. `x` is rounded to its format.
using Kernel = void (*)(const uint16_t* bank, const float* x, int64_t inputs, float* results);

struct Kernels {
  Kernel multiply[2][2];  // By Reduction and Format.
};

// One source, kernels_impl.h, compiled once for each instruction set.
extern const Kernels kPortableKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kNeonKernels;

}  // namespace torch_accel::pim::sim
