#pragma once

#include <mutex>

#include "torch/frontends/torchscript/node_kinds.h"

namespace torch_accel::torchscript {

// Runs a region on placeholders: queries, branches and loops are decided on the spot, and tensor
// ops become steps. It throws if the path taken holds anything else.
class Evaluator {
 public:
  explicit Evaluator(std::shared_ptr<torch::jit::Graph> graph) : graph_(std::move(graph)) {}

  trace::Values operator()(trace::Tracer& tracer, trace::Values arguments) const;

  // Nodes look up and remember their operators without a lock of their own.
  static std::mutex& mutex();

 private:
  std::shared_ptr<torch::jit::Graph> graph_;
};

}  // namespace torch_accel::torchscript
