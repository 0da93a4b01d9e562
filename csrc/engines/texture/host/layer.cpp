#include "engines/texture/host/layer.h"

namespace torch_accel::texture::host {

float* const* Addresses::list(const Image& image) {
  if (image.data == nullptr) return nullptr;
  float** next = pixels_.data();
  const int64_t columns = image.shape[kColumn];
  const int64_t step = image.strides[kColumn];
  for (int64_t n = 0; n < image.shape[kBatch]; ++n) {
    for (int64_t row = 0; row < image.shape[kRow]; ++row) {
      float* first = image.at(n, row);
      for (int64_t column = 0; column < columns; ++column) *next++ = first + column * step;
    }
  }
  return pixels_.data();
}

Layer::Layer(const Command& command, const Machine& machine, std::vector<int32_t> offsets,
             int64_t pixels, Bench& bench)
    : command_(command),
      machine_(machine),
      panels_(panels_of(std::get<Conv>(command.work).problem, machine)),
      offsets_(std::move(offsets)),
      sums_at_(bench.reserve(pixels * std::ranges::max(panels_, {}, &Panel::vectors).vectors *
                             machine.lanes)) {}

Layer Layer::pointwise(const Command& command, const Machine& machine, int64_t pixels,
                       Bench& bench) {
  std::vector<int32_t> offsets(std::get<Conv>(command.work).problem.group_inputs());
  std::iota(offsets.begin(), offsets.end(), 0);
  return {command, machine, std::move(offsets), pixels, bench};
}

void Layer::run(const Weights& weights, Range panels, const Tile& tile, float* scratch) const {
  const graph::Mapping& activation = command_.epilogue.activation;
  const auto multiply = std::get<Conv>(command_.work).problem.is_depthwise()
                            ? machine_.products.depthwise
                            : machine_.products.dense;
  const int64_t first = panels_[panels.first].channels.first;
  Addresses corners;
  Addresses outputs;
  Addresses addends;
  Product product{tile.y.pixels(),
                  corners.list(tile.corners),
                  outputs.list(tile.y),
                  addends.list(tile.addend),
                  0,
                  {},
                  offsets_,
                  nullptr,
                  weights.finish(activation, first),
                  scratch + sums_at_};
  for (const Panel& panel : std::span(panels_).subspan(panels.first, panels.size())) {
    product.first_input = (panel.first_input - tile.first_input) * tile.corners.strides[kChannel];
    product.channels = {panel.channels.first - first, panel.channels.end - first};
    product.weights = weights.filter->weights.get() + panel.first_weight;
    multiply(product);
    weights.activate_in_place(machine_, activation, tile.y.channels(product.channels),
                              panel.channels.first);
  }
}

}  // namespace torch_accel::texture::host
