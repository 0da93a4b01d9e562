#pragma once

#include <ATen/core/Tensor.h>

#include "graph/plan.h"

namespace torch_accel::aten {

// Runs the plan on `inputs`. The result is indexed by value, and holds the graph's outputs.
std::vector<at::Tensor> run_plan(const graph::Plan& plan, std::vector<at::Tensor> inputs,
                                 c10::Device device);

}  // namespace torch_accel::aten
