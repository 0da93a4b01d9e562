#include "engines/texture/host/layer.h"

#include <ranges>

namespace torch_accel::texture::host {

float* const* PixelList::of(const Image& image, const Machine& machine) {
  if (image.data == nullptr) return nullptr;
  const Image pixels = image.channels({0, 1});
  if (std::exchange(listed_, pixels) != pixels)
    machine.products.list_pixels(image, addresses_.data());
  return addresses_.data();
}

Layer::Layer(const Command& command, const Machine& machine, std::vector<int32_t> offsets,
             int64_t pixels, Bench& bench)
    : command_(command),
      machine_(machine),
      panels_(panels_of(std::get<Conv>(command.work).problem, machine)),
      offsets_(std::move(offsets)),
      is_contiguous_(
          std::ranges::equal(offsets_, std::views::iota(0, static_cast<int32_t>(offsets_.size())))),
      sums_at_(bench.reserve(pixels * core::round_up(widest_of(panels_), machine.lanes))) {}

Layer Layer::pointwise(const Command& command, const Machine& machine, int64_t pixels,
                       Bench& bench) {
  std::vector<int32_t> offsets(std::get<Conv>(command.work).problem.group_inputs());
  std::iota(offsets.begin(), offsets.end(), 0);
  return {command, machine, std::move(offsets), pixels, bench};
}

void Layer::run(const Weights& weights, Range panels, const Tile& tile, Lists& lists,
                float* scratch) const {
  const graph::Mapping& activation = command_.epilogue.activation;
  const auto multiply = std::get<Conv>(command_.work).problem.is_depthwise()
                            ? machine_.products.depthwise
                            : machine_.products.dense;
  const int64_t first = tile.first_output;
  Product product{tile.y.pixels(),
                  lists.corners.of(tile.corners, machine_),
                  lists.y.of(tile.y, machine_),
                  lists.addend.of(tile.addend, machine_),
                  0,
                  {},
                  offsets_,
                  is_contiguous_,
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
