#include "core/text.h"
#include "engines/texture/host/conv_tasks.h"

namespace torch_accel::texture::host {

std::string text_of(const Tiling& tiling) {
  const Axes& tile = tiling.grid.tile();
  return core::concat(tile[kBatch] * tile[kRow], "x", tile[kColumn], " pixels by 1/", tiling.parts,
                      " of the channels");
}

DenseTask::DenseTask(const Command& command, const Images& images, bool is_gated,
                     const Machine& machine, const std::optional<Tiling>& tiling)
    : machine_(machine), problem_(std::get<Conv>(command.work).problem) {
  const Image& x = images[kInput];
  const Image& y = images[kOutput];
  problem_.input = x.shape;
  problem_.output = y.shape;
  const graph::Window& window = problem_.window;
  const auto is_padded = [&](size_t axis) {
    return window.pad_before[axis] != 0 ||
           window.span(axis, y.shape[kRow + axis]) > x.shape[kRow + axis];
  };
  const bool is_staged =
      is_gated || !x.is_interleaved() || problem_.taps() > 1 || is_padded(0) || is_padded(1);
  tiling_ = tiling ? *tiling : dense_tiling(problem_, is_staged, machine);
  const int64_t pixels = tiling_.grid.tile_pixels();

  // Of one part.
  const std::vector<Panel> panels = panels_of(problem_, machine);
  int64_t inputs = 0;
  int64_t outputs = 0;
  for (int64_t part = 0; part < tiling_.parts; ++part) {
    const Range own = share_of(std::ssize(panels), part, tiling_.parts);
    const Panel& first = panels[own.first];
    const Panel& last = panels[own.end - 1];
    inputs = std::max(inputs, last.first_input - first.first_input + problem_.group_inputs());
    outputs = std::max(outputs, last.channels.end - first.channels.first);
  }
  if (is_staged) {
    // A few planes are not worth turning into pixels.
    const bool is_planar = !x.is_interleaved() && x.shape[kChannel] < machine.lanes;
    patch_.emplace(window, tiling_.grid.tile(), is_planar ? inputs : machine.pitch_of(inputs),
                   is_planar ? Patch::Layout::kPlanes : Patch::Layout::kInterleaved);
    bench_.reserve(patch_->floats());
    layer_.emplace(command, machine, patch_->offsets(problem_.group_inputs()), pixels, bench_);
  } else {
    layer_.emplace(Layer::pointwise(command, machine, pixels, bench_));
  }
  if (!y.is_interleaved())
    results_at_ = bench_.reserve(pixels * (machine.pitch_of(outputs) + machine.lanes));
}

std::string DenseTask::details() const { return core::concat(kernel(), ", ", text_of(tiling_)); }

void DenseTask::run(const Operands& operands, int64_t item, float* scratch) const {
  const int64_t tiles = tiling_.grid.size();
  run_tile(operands, tiling_.grid[item % tiles],
           share_of(std::ssize(layer_->panels()), item / tiles, tiling_.parts), scratch);
}

Range DenseTask::inputs_of(Range panels) const {
  return {layer_->panels()[panels.first].first_input,
          layer_->panels()[panels.end - 1].first_input + problem_.group_inputs()};
}

void DenseTask::run_tile(const Operands& operands, const Box& box, Range panels,
                         float* scratch) const {
  const Images& images = operands.images;
  const Range inputs = inputs_of(panels);
  const Range outputs = layer_->channels_of(panels);
  const Image x =
      images[kInput].along(kBatch, box.first[kBatch], box.shape[kBatch]).channels(inputs);
  const Image y = images[kOutput].pixels_of(box).channels(outputs);
  Layer::Tile tile{
      {}, inputs.first, images[kOperand].pixels_of(box).channels(outputs), y, outputs.first};
  if (patch_) {
    const Image gate = images[kGate].pixels_of(box);
    patch_->pad(machine_, x, box, scratch);
    patch_->stage(x, box, scratch, inputs.size(), [&](const Image& from, const Image& to) {
      if (gate.data == nullptr) return machine_.light.copy(from, to);
      machine_.light.map({graph::Function::kMultiply}, from, gate, to);
    });
    tile.corners = patch_->corners(scratch, box.shape);
  } else {
    const auto [down, across] = problem_.window.stride;
    tile.corners = x.along(kRow, box.first[kRow] * down, box.shape[kRow], down)
                       .along(kColumn, box.first[kColumn] * across, box.shape[kColumn], across);
  }
  const bool is_buffered = !images[kOutput].is_interleaved();
  if (is_buffered)
    tile.y = Image::interleaved(scratch + results_at_, y.shape, machine_.pitch_of(outputs.size()));
  Layer::Lists lists;
  layer_->run(operands.weights[kMain], panels, tile, lists, scratch);
  if (is_buffered) machine_.light.copy(tile.y, y);
}

}  // namespace torch_accel::texture::host
