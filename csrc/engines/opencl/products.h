#pragma once

#include "engines/opencl/runner.h"

namespace torch_accel::opencl::ops {

// result = alpha * a * b + beta * addend, over [batch, rows, columns] and summed in float. The
// result is row-major. The addend broadcasts to it or is it, and is not read if beta is zero.
void multiply(Runner& runner, const Array& result, const Array& a, const Array& b,
              const Array& addend = {}, double beta = 0, double alpha = 1);

}  // namespace torch_accel::opencl::ops
