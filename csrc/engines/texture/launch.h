#pragma once

#include "engines/texture/packs.h"
#include "engines/texture/workspace.h"

namespace torch_accel::texture {

// A command with its kernel and its addresses. Throws core::Error if the kernel does not build.
class Launch {
 public:
  // Only a conv heeds `choice`.
  Launch(const PlannedProgram& planned, const Command& command, const ConvChoice& choice);

  [[nodiscard]] Packs::Current weights(graph::Frame& frame) const { return packs_.current(frame); }

  void enqueue(opencl::Launcher& on, const Workspace& workspace,
               const Packs::Current& weights) const;

  [[nodiscard]] const std::string& kernel() const { return kernel_; }
  [[nodiscard]] const ConvChoice& choice() const { return choice_; }

 private:
  [[nodiscard]] arguments::Texels texels_of(const View& view) const;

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
  Packs packs_;
};

}  // namespace torch_accel::texture
