#pragma once

#include "engines/texture/host/layer.h"
#include "engines/texture/host/tiling.h"

namespace torch_accel::texture::host {

// Any conv but a depthwise one, by the direct algorithm. Its input and its output may be in any
// layout.
class DenseTask final : public Task {
 public:
  // Without `tiling` it chooses one.
  DenseTask(const Command& command, const Images& images, bool is_gated, const Machine& machine,
            const std::optional<Tiling>& tiling = std::nullopt);

  [[nodiscard]] int64_t items(const Operands& /*operands*/) const override {
    return tiling_.items();
  }
  void run(const Operands& operands, int64_t item, float* scratch) const override;
  [[nodiscard]] int64_t scratch_floats() const override { return bench_.size(); }
  [[nodiscard]] std::string kernel() const override { return "direct_conv"; }
  [[nodiscard]] std::string details() const override;

  void run_tile(const Operands& operands, const Box& box, Range panels, float* scratch) const;

 private:
  [[nodiscard]] Range inputs_of(Range panels) const;

  const Machine& machine_;
  ConvProblem problem_;
  Tiling tiling_;
  Bench bench_;
  std::optional<Patch> patch_;  // At the start of the bench.
  std::optional<Layer> layer_;
  int64_t results_at_ = 0;  // On their way to an output that is not interleaved.
};

// A depthwise conv. A panel of its input is made by the 1x1 conv before it or else copied, right
// before it is used. The 1x1 conv after it may take each tile of its output from the cache.
std::unique_ptr<Task> depthwise_task(const Commands& commands, const Images& images,
                                     const Tiling& tiling, const Machine& machine);

// Any conv without an operand or slopes, in any layout. `problem` has the shapes of the images.
std::unique_ptr<Task> planar_task(const Command& command, const ConvProblem& problem,
                                  const Images& images, const Machine& machine);

// Its input and its output are interleaved.
std::unique_ptr<Task> winograd_task(const Command& command, const Images& images,
                                    const WinogradTiling& tiling, const Machine& machine);

// "4x28 pixels, 2 parts of the channels"
std::string text_of(const Tiling& tiling);

}  // namespace torch_accel::texture::host
