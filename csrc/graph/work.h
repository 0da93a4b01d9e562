#pragma once

#include <array>
#include <span>

#include "graph/ir.h"

namespace torch_accel::graph {

// An engine's time is taken to be a sum over these.
enum Term : uint8_t {
  kRuns,      // Of a partition: setting up, and waiting for its end.
  kLaunches,  // Kernels, instructions or ATen calls.
  kLayers,    // Those of them that are convs on ATen, which cost more to set up.
  kMultiplyAdds,
  kBytes,       // Read or written.
  kBytesMoved,  // Between the host and a device.
  kTermCount,
};

struct Work {
  std::array<double, kTermCount> amounts{};

  double& operator[](Term term) { return amounts.at(term); }
  double operator[](Term term) const { return amounts.at(term); }
  Work& operator+=(const Work& more);
};

// Of its elements, counting those of a broadcast once.
int64_t bytes_in(const Value& value);

// With a launch for each node, whose fused steps pass through no memory.
Work fused_work(const Graph& graph, std::span<const Node> nodes);
// With a call for each step.
Work aten_work(const Graph& graph, std::span<const Node> nodes);

}  // namespace torch_accel::graph
