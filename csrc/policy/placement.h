#pragma once

#include "policy/costs.h"

namespace torch_accel::policy {

using SharedPlan = std::shared_ptr<const Plan>;

// Optimises the graph, places it and compiles it. A node gets the engine that it is pinned to, or
// the first of `engines` that can run it and is expected to gain, or else ATen. An engine that
// holds one of its operands in a layout of its own is asked first. Throws UnmetPin.
SharedPlan make_plan(Graph graph, Engines engines, const Context& context, const Costs& costs = {});

}  // namespace torch_accel::policy
