#pragma once

#include "texture/weights.h"
#include "texture/workspace.h"

namespace torch_accel::texture {

// A program with everything that was planned for it.
struct PlannedProgram {
  Kernels& kernels;
  const graph::Graph& graph;
  Program program;
  MemoryPlan memory;
};

// A command with its kernel and its addresses. Throws core::Error if the kernel does not build.
class Launch {
 public:
  // Only a conv heeds `choice`.
  Launch(const PlannedProgram& planned, const Command& command, const ConvChoice& choice);

  // The packed weights on the device, which must live until the queue has finished.
  struct Weights {
    std::shared_ptr<const void> filter;
    std::shared_ptr<const void> terms;
  };
  [[nodiscard]] Weights weights(graph::Frame& frame) const;

  void enqueue(const Workspace& workspace, const Weights& weights) const;

  [[nodiscard]] const ConvChoice& choice() const { return choice_; }

 private:
  [[nodiscard]] arguments::Texels texels_of(const View& view) const;
  void prepare_terms();
  void prepare_filter(const Conv& conv);
  [[nodiscard]] std::shared_ptr<const void> build_filter(graph::Frame& frame) const;
  [[nodiscard]] std::shared_ptr<const void> build_terms(graph::Frame* frame) const;

  const PlannedProgram& planned_;
  const Command& command_;
  ConvChoice choice_;
  opencl::Program* program_ = nullptr;
  std::string kernel_;
  opencl::Grid grid_;
  arguments::Texels x_;
  arguments::Texels y_;
  arguments::Texels operand_;
  arguments::Texels filter_{};
  arguments::Epilogue epilogue_{};

  std::vector<int64_t> filter_key_;
  std::vector<graph::ValueId> term_sources_;
  std::vector<int64_t> term_key_;
  std::shared_ptr<const void> neutral_terms_;  // For a conv that has none.
};

}  // namespace torch_accel::texture
