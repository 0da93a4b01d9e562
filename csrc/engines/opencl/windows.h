#pragma once

#include "engines/opencl/runner.h"

// Convs and pools over [batch, channels, height, width]. `large` is the side that the windows lie
// on, and `small` has a position for each of them.

namespace torch_accel::opencl::ops {

struct Window {
  std::array<arguments::Axis, 2> axes{{{0, 1, 0, 1}, {0, 1, 0, 1}}};  // Adaptive.
  int64_t groups = 1;
  bool counts_padding = false;
  int64_t divisor = 0;  // Of an average, unless it is zero.
};

// The filter is [small's channels, large's channels / groups, height, width]. The bias broadcasts.
void convolve(Runner& runner, const Array& small, const Array& large, const Array& filter,
              const Array& bias, const Window& window);
// The gradient of the input, which is also the transposed conv.
void convolve_back(Runner& runner, const Array& large, const Array& small, const Array& filter,
                   const Window& window);
void filter_gradient(Runner& runner, const Array& filter, const Array& large, const Array& small,
                     const Window& window);

// Of maxima, whose positions are `places`, or if that is a constant of averages.
void pool(Runner& runner, const Array& small, const Array& places, const Array& large,
          const Window& window);
void pool_backward(Runner& runner, const Array& large, const Array& places, const Array& small,
                   const Window& window);

}  // namespace torch_accel::opencl::ops
