#include "core/text.h"
#include "engines/texture/host/conv_tasks.h"

namespace torch_accel::texture::host {
namespace {

// A tile whose inputs are too uneven is multiplied directly, and so is all of a filter that has no
// gains.
class WinogradTask final : public Task {
 public:
  WinogradTask(const Command& command, const Images& images, const WinogradTiling& tiling,
               const Machine& machine)
      : command_(command),
        machine_(machine),
        problem_(std::get<Conv>(command.work).problem),
        tiling_(tiling),
        panels_(panels_of(problem_, machine)),
        whole_(command, images, false, machine),
        single_(command, images, false, machine,
                Tiling{Grid(tiling.tiles.tile(), tiling.tiles.tile())}),
        zeros_(problem_.input[kChannel]) {
    const int64_t most = core::ceil_div(tiling.tiles.size(), tiling.groups);
    const int64_t chunk = machine.winograd.chunk;
    spectra_pitch_ = plane_pitch(most * chunk);
    products_pitch_ = plane_pitch(most * machine.winograd.panel_vectors * machine.lanes);
    bench_.reserve(core::ceil_div(problem_.input[kChannel], chunk) * kPoints * spectra_pitch_);
    products_at_ = bench_.reserve(kPoints * products_pitch_);
  }

  [[nodiscard]] int64_t items(const Operands& operands) const override {
    return is_direct(operands) ? whole_.items(operands) : tiling_.groups * tiling_.parts;
  }
  [[nodiscard]] int64_t scratch_floats() const override {
    return std::max({bench_.size(), whole_.scratch_floats(), single_.scratch_floats()});
  }
  [[nodiscard]] std::string kernel() const override { return "winograd"; }
  [[nodiscard]] std::string details() const override {
    return core::concat(kernel(), ", ", core::ceil_div(tiling_.tiles.size(), tiling_.groups),
                        " tiles by 1/", tiling_.parts, " of the channels");
  }

  void run(const Operands& operands, int64_t item, float* scratch) const override {
    if (is_direct(operands)) return whole_.run(operands, item, scratch);
    const Range tiles = share_of(tiling_.tiles.size(), item % tiling_.groups, tiling_.groups);
    const Range panels = share_of(std::ssize(panels_), item / tiling_.groups, tiling_.parts);
    const Spectra spectra{scratch, spectra_pitch_};
    // The even ones from the front, and the others from the back.
    std::array<Box, kMostWinogradTiles> boxes;
    int64_t even = 0;
    int64_t uneven = tiles.size();
    for (int64_t tile = tiles.first; tile < tiles.end; ++tile) {
      const Box box = box_of(tile);
      boxes[transform(operands, box, spectra, even) ? even++ : --uneven] = box;
    }
    if (even > 0) multiply(operands, std::span(boxes).first(even), panels, scratch);
    for (; uneven < tiles.size(); ++uneven)
      single_.run_tile(operands, boxes[uneven], panels, scratch);
  }

 private:
  static bool is_direct(const Operands& operands) {
    return operands.weights[kMain].filter->gains.empty();
  }

  [[nodiscard]] Box box_of(int64_t tile) const {
    Box box = tiling_.tiles[tile];
    for (const Axis axis : {kRow, kColumn})
      box.shape[axis] = std::min(kTileSide, problem_.output[axis] - box.first[axis]);
    return box;
  }

  [[nodiscard]] bool transform(const Operands& operands, const Box& box, Spectra spectra,
                               int64_t index) const {
    const Image& x = operands.images[kInput];
    std::array<const float*, kPoints> pixels{};
    for (int64_t i = 0; i < kPatchSide; ++i) {
      const int64_t row = box.first[kRow] - problem_.window.pad_before[0] + i;
      const bool has_row = row >= 0 && row < x.shape[kRow];
      for (int64_t j = 0; j < kPatchSide; ++j) {
        const int64_t column = box.first[kColumn] - problem_.window.pad_before[1] + j;
        const bool is_inside = has_row && column >= 0 && column < x.shape[kColumn];
        pixels[i * kPatchSide + j] =
            is_inside ? x.at(box.first[kBatch], row, column) : zeros_.data();
      }
    }
    return machine_.winograd.transform(
        pixels, x.shape[kChannel], {box.shape[kRow], box.shape[kColumn]},
        operands.weights[kMain].filter->gains.data(), spectra, index);
  }

  void multiply(const Operands& operands, std::span<const Box> boxes, Range panels,
                float* scratch) const {
    const Weights& weights = operands.weights[kMain];
    const graph::Mapping& activation = command_.epilogue.activation;
    const Spectra products{scratch + products_at_, products_pitch_};
    for (const Panel& panel : std::span(panels_).subspan(panels.first, panels.size())) {
      machine_.winograd.multiply(
          {scratch, spectra_pitch_}, std::ssize(boxes), problem_.input[kChannel],
          weights.filter->weights.get() + panel.first_weight, panel.vectors, products);
      const Finish finish = weights.finish(activation, panel.channels.first);
      for (int64_t index = 0; index < std::ssize(boxes); ++index) {
        Box box = boxes[index];
        box.first[kChannel] = panel.channels.first;
        box.shape[kChannel] = panel.channels.size();
        const Image y = operands.images[kOutput].part(box);
        machine_.winograd.transform_back(products, index, finish,
                                         operands.images[kOperand].part(box), y);
        weights.activate_in_place(machine_, activation, y, panel.channels.first);
      }
    }
  }

  const Command& command_;
  const Machine& machine_;
  const ConvProblem& problem_;
  WinogradTiling tiling_;
  std::vector<Panel> panels_;
  DenseTask whole_;
  DenseTask single_;
  std::vector<float> zeros_;
  Bench bench_;
  int64_t spectra_pitch_;  // They are at the start of the bench.
  int64_t products_pitch_;
  int64_t products_at_;
};

}  // namespace

std::unique_ptr<Task> winograd_task(const Command& command, const Images& images,
                                    const WinogradTiling& tiling, const Machine& machine) {
  return std::make_unique<WinogradTask>(command, images, tiling, machine);
}

}  // namespace torch_accel::texture::host
