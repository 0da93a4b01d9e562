#include "core/text.h"
#include "engines/texture/host/conv_tasks.h"

namespace torch_accel::texture::host {
namespace {

class DepthwiseTask final : public Task {
 public:
  DepthwiseTask(const Commands& commands, const Images& images, const Tiling& tiling,
                const Machine& machine)
      : machine_(machine),
        tiling_(tiling),
        width_(core::round_up(
            widest_of(panels_of(std::get<Conv>(commands[kMain]->work).problem, machine)),
            machine.lanes)),
        patch_(std::get<Conv>(commands[kMain]->work).problem.window, tiling.grid.tile(), width_),
        patch_at_(bench_.reserve(patch_.floats())),
        main_(*commands[kMain], machine, patch_.offsets(1), 0, bench_) {
    const int64_t pixels = tiling.grid.tile_pixels();
    if (commands[kExpansion] != nullptr) {
      expansion_.emplace(Layer::pointwise(*commands[kExpansion], machine,
                                          std::min(patch_.pixels(), kMostProductPixels), bench_));
    }
    if (commands[kProjection] != nullptr) {
      projection_.emplace(Layer::pointwise(*commands[kProjection], machine, pixels, bench_));
      results_pitch_ = machine.pitch_of(commands[kMain]->y.shape[kChannel]);
    } else if (!images[kOutput].is_interleaved()) {
      results_pitch_ = width_;
    }
    results_at_ = bench_.reserve(pixels * results_pitch_);
  }

  [[nodiscard]] int64_t items(const Operands& /*operands*/) const override {
    return tiling_.items();
  }
  [[nodiscard]] int64_t scratch_floats() const override { return bench_.size(); }
  [[nodiscard]] std::string kernel() const override {
    return core::concat(expansion_ ? "expansion+" : "", "depthwise_conv",
                        projection_ ? "+projection" : "");
  }
  [[nodiscard]] std::string details() const override {
    return core::concat(kernel(), ", ", text_of(tiling_));
  }

  void run(const Operands& operands, int64_t item, float* scratch) const override {
    const Images& images = operands.images;
    const int64_t tiles = tiling_.grid.size();
    const Box box = tiling_.grid[item % tiles];
    const Range panels = share_of(std::ssize(main_.panels()), item / tiles, tiling_.parts);
    const Image y = images[kOutput].pixels_of(box);
    const Image addend = images[kOperand].pixels_of(box);
    const Image results = Image::interleaved(scratch + results_at_, box.shape, results_pitch_);
    const Image x = images[kInput].along(kBatch, box.first[kBatch], box.shape[kBatch]);
    const Image corners = patch_.corners(scratch + patch_at_, box.shape);
    const bool is_buffered = !projection_ && results_pitch_ > 0;
    Layer::Lists expansion_lists;
    Layer::Lists lists;
    patch_.pad(machine_, x, box, scratch + patch_at_);
    for (int64_t panel = panels.first; panel < panels.end; ++panel) {
      const Range channels = main_.panels()[panel].channels;
      patch_.stage(x, box, scratch + patch_at_, channels.size(),
                   [&](const Image& from, const Image& to) {
                     if (!expansion_) return machine_.light.copy(from.channels(channels), to);
                     expansion_->run(operands.weights[kExpansion], {panel, panel + 1},
                                     {from, 0, {}, to, channels.first}, expansion_lists, scratch);
                   });
      Layer::Tile tile{corners, channels.first, addend, y, 0};
      if (projection_) tile = {corners, channels.first, {}, results, 0};
      if (is_buffered)
        tile = {corners, channels.first, addend.channels(channels), results, channels.first};
      main_.run(operands.weights[kMain], {panel, panel + 1}, tile, lists, scratch);
      const Image made =
          tile.y.along(kChannel, channels.first - tile.first_output, channels.size());
      if (images[kSums].data != nullptr) sum(made, box, images[kSums].channels(channels));
      if (is_buffered) machine_.light.copy(made, y.channels(channels));
    }
    if (projection_) {
      projection_->run(operands.weights[kProjection], {0, std::ssize(projection_->panels())},
                       {results, 0, addend, y, 0}, lists, scratch);
    }
  }

 private:
  void sum(const Image& results, const Box& box, const Image& sums) const {
    const Axes& tile = tiling_.grid.tile();
    for (int64_t n = 0; n < box.shape[kBatch]; ++n) {
      machine_.light.sum(results.along(kBatch, n, 1), nullptr, false,
                         sums.at(box.first[kBatch] + n, box.first[kRow] / tile[kRow],
                                 box.first[kColumn] / tile[kColumn]));
    }
  }

  const Machine& machine_;
  Tiling tiling_;
  int64_t width_;
  Bench bench_;
  Patch patch_;
  int64_t patch_at_;
  Layer main_;
  std::optional<Layer> expansion_;
  std::optional<Layer> projection_;
  // Of results on their way to the projection, or to an output that is not interleaved.
  int64_t results_pitch_ = 0;
  int64_t results_at_ = 0;
};

}  // namespace

std::unique_ptr<Task> depthwise_task(const Commands& commands, const Images& images,
                                     const Tiling& tiling, const Machine& machine) {
  return std::make_unique<DepthwiseTask>(commands, images, tiling, machine);
}

}  // namespace torch_accel::texture::host
