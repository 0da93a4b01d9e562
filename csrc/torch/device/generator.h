#pragma once

#include <ATen/core/Generator.h>

namespace torch_accel::device {

// An accel generator wraps a private CPU generator, so a seed gives the CPU's numbers and leaves
// the CPU's own stream alone.
at::Generator make_generator(int device);
const at::Generator& default_generator(int device);

// What CPU kernels should draw from in place of `generator`.
at::Generator host_generator(const at::Generator& generator);

// For a kernel with a random stream of its own. It advances the default generator.
uint64_t draw_seed(int device);

}  // namespace torch_accel::device
