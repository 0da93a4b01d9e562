#pragma once

#include "engines/texture/kernels.h"
#include "engines/texture/memory_plan.h"
#include "engines/texture/terms.h"
#include "engines/texture/weights.h"
#include "graph/frame.h"

namespace torch_accel::texture {

// A program with everything that was planned for it.
struct PlannedProgram {
  Kernels& kernels;
  const graph::Graph& graph;
  Program program;
  MemoryPlan memory;
};

// Finds a command's packed weights on the device, and packs them again when they have changed.
class Packs {
 public:
  // Only a conv heeds `choice`.
  Packs(const PlannedProgram& planned, const Command& command, const ConvChoice& choice);

  // Each is an opencl::Mem, or null. They must live until the queue has finished.
  struct Current {
    std::shared_ptr<const void> filter;
    std::shared_ptr<const void> terms;
  };
  [[nodiscard]] Current current(graph::Frame& frame) const;

  // The argument that goes with the terms.
  [[nodiscard]] const arguments::Epilogue& epilogue() const { return epilogue_; }

 private:
  void prepare_terms();
  void prepare_filter(const Conv& conv, const ConvChoice& choice);
  [[nodiscard]] std::shared_ptr<const void> build_filter(graph::Frame& frame) const;
  [[nodiscard]] std::shared_ptr<const void> build_terms(graph::Frame* frame) const;

  const PlannedProgram& planned_;
  const Command& command_;
  arguments::Epilogue epilogue_{};
  FilterFormat format_{};
  std::vector<int64_t> filter_key_;
  TermRecipe terms_;
  std::shared_ptr<const void> neutral_terms_;  // For a conv that has none.
};

}  // namespace torch_accel::texture
