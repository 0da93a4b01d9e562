#pragma once

#include "engines/opencl/runner.h"

namespace torch_accel::opencl::ops {

// Fills dense bools, each false with `probability`, which is below 1.
void draw_mask(Runner& runner, const Array& mask, double probability, uint64_t seed);

// One parameter's dense tensors, in one layout. The state that its optimiser lacks is a constant:
// SGD has at most the average, which is its momentum.
struct Parameter {
  Array weight;
  Array gradient;
  Array average{};
  Array square{};
  Array largest_square{};
  Array step{};
};

struct Optimizer {
  Array rate;
  Array gradient_scale{};  // A constant for none.
  Array found_inf{};
  bool maximizes;
  bool is_variant;  // AdamW, or Nesterov's momentum.
  double decay;
  double first;       // Of the average: what it keeps,
  double first_rest;  // and what it takes of the gradient.
  bool is_first = false;
  double second = 0;
  double epsilon = 0;
};

void update(Runner& runner, const Parameter& parameter, const Optimizer& optimizer);

}  // namespace torch_accel::opencl::ops
