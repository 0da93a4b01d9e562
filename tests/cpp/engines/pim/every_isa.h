#pragma once

#include "engines/pim/engine.h"
#include "graph/builder.h"
#include "policy/placement.h"
#include "support/sandbox.h"
#include "support/vector_frame.h"

namespace torch_accel::testing {

// Those that this CPU can run, and the tiles of AVX-512 in portable instructions.
std::vector<const pim::HostKernels*> all_kernels();

// Runs graphs on the pim engine, with one instruction set.
class EveryIsa : public ::testing::TestWithParam<const pim::HostKernels*> {
 protected:
  EveryIsa() { context.settings.placement = core::Placement::kAlways; }

  void prepare(graph::Graph graph, float spread = 0.3F) {
    const std::array<const graph::Engine*, 1> engines{&engine};
    plan = policy::make_plan(std::move(graph), engines, context);
    frame = std::make_unique<VectorFrame>(plan->graph(), spread);
    core::reset_counters();
  }
  void run() const { plan->stages().front().executable->run(*frame); }
  [[nodiscard]] const Floats& output(size_t index) const {
    return (*frame)[plan->graph().outputs.at(index)];
  }

  pim::Engine engine{*GetParam()};
  graph::Context context{{}, 0};
  policy::SharedPlan plan;
  std::unique_ptr<VectorFrame> frame;
};

}  // namespace torch_accel::testing
