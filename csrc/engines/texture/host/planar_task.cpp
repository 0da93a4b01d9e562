#include "core/text.h"
#include "engines/texture/host/conv_tasks.h"

namespace torch_accel::texture::host {
namespace {

class PlanarTask final : public Task {
 public:
  PlanarTask(const Command& command, const ConvProblem& problem, const Images& images,
             const Machine& machine)
      : command_(command),
        machine_(machine),
        is_depthwise_(problem.is_depthwise()),
        panels_(panels_of(problem, machine)),
        tiling_(planar_tiling(problem, machine)),
        inputs_(is_depthwise_ ? widest_of(panels_) : problem.group_inputs()),
        patch_(problem.window, tiling_.grid.tile(), inputs_, Patch::Layout::kPlanesInRuns),
        offsets_(patch_.offsets(problem.group_inputs())),
        is_buffered_(!images[kOutput].is_planar()) {
    // The last vector of a row may reach beyond it.
    bench_.reserve(patch_.floats() + machine.lanes);
    if (is_buffered_)
      results_at_ = bench_.reserve(widest_of(panels_) * plane_pitch(tiling_.grid.tile_pixels()));
  }

  [[nodiscard]] int64_t items(const Operands& /*operands*/) const override {
    return tiling_.items();
  }
  [[nodiscard]] int64_t scratch_floats() const override { return bench_.size(); }
  [[nodiscard]] std::string kernel() const override { return "planar_conv"; }
  [[nodiscard]] std::string details() const override {
    return core::concat(kernel(), ", ", text_of(tiling_));
  }

  void run(const Operands& operands, int64_t item, float* scratch) const override {
    const Weights& weights = operands.weights[kMain];
    const graph::Mapping& activation = command_.epilogue.activation;
    const Box box = tiling_.grid[item % tiling_.grid.size()];
    const Range own = share_of(std::ssize(panels_), item / tiling_.grid.size(), tiling_.parts);
    const Image x = operands.images[kInput].along(kBatch, box.first[kBatch], box.shape[kBatch]);
    patch_.pad(machine_, x, box, scratch);
    int64_t staged = -1;
    for (const Panel& panel : std::span(panels_).subspan(own.first, own.size())) {
      if (std::exchange(staged, panel.first_input) != panel.first_input) {
        const int64_t count = is_depthwise_ ? panel.channels.size() : inputs_;
        patch_.stage(x.along(kChannel, staged, count), box, scratch, count, machine_.light.copy);
      }
      const Image y = operands.images[kOutput].pixels_of(box).channels(panel.channels);
      const Image results =
          is_buffered_ ? Image::planar(scratch + results_at_, y.shape, plane_pitch(y.pixels())) : y;
      machine_.planar.multiply({patch_.corners(scratch, box.shape), offsets_,
                                weights.filter->weights.get() + panel.first_weight,
                                panel.vectors * machine_.lanes, is_depthwise_,
                                weights.finish(activation, panel.channels.first), results});
      if (activation.function != graph::Function::kClamp) {
        machine_.light.map(activation, results.with_columns_as_channels(), {},
                           results.with_columns_as_channels());
      }
      if (is_buffered_) machine_.light.copy(results, y);
    }
  }

 private:
  const Command& command_;
  const Machine& machine_;
  bool is_depthwise_;
  std::vector<Panel> panels_;
  Tiling tiling_;
  int64_t inputs_;  // That are staged at a time.
  Patch patch_;
  std::vector<int32_t> offsets_;
  bool is_buffered_;
  Bench bench_;
  int64_t results_at_ = 0;
};

}  // namespace

std::unique_ptr<Task> planar_task(const Command& command, const ConvProblem& problem,
                                  const Images& images, const Machine& machine) {
  return std::make_unique<PlanarTask>(command, problem, images, machine);
}

}  // namespace torch_accel::texture::host
