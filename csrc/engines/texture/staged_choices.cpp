// Kernels and tiles of the CPU family, ranked by a rough count of cycles.

#include <algorithm>

#include "core/arithmetic.h"
#include "engines/texture/conv_choice.h"

namespace torch_accel::texture {
namespace {

using core::ceil_div;

constexpr size_t kMostChoices = 24;

// One block's weights for one chunk should stay in the first-level cache while the strips pass.
constexpr int64_t kChunkWeightFloats = 4608;
constexpr int64_t kMostChunkChannels = 256;
constexpr int64_t kShortStrip = 4;

// Costs, in the time of one pixel's multiply-adds with one block's weights for one input.
constexpr double kTexelOfImage = 60;
constexpr double kVectorOfBuffer = 2.5;
constexpr double kStagedPixel = 10;
constexpr double kFlushedPixel = 8;
constexpr double kStripStart = 25;
constexpr double kWeightsFromCache = 1.5;
constexpr double kWeightsFromMemory = 6;
constexpr double kWorkItem = 400;
constexpr double kDepthwiseTap = 1.5;
// Depthwise tiles pass three times over their floats, which pays only within the first-level cache.
constexpr int64_t kDepthwiseTileFloats = 7000;

// As `span` in staging.cl.
int64_t staged(const graph::Window& window, size_t axis, int64_t outputs) {
  return window.size[axis] == 1 ? outputs : window.span(axis, outputs);
}

// The sizes, up to `most`, that cut `extent` into near-equal parts.
std::vector<int64_t> even_sizes(int64_t extent, int64_t most) {
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size <= std::min(extent, most); ++size) {
    if (ceil_div(extent, ceil_div(extent, size)) == size) sizes.push_back(size);
  }
  return sizes;
}

arguments::ConvTile tile_of(int64_t rows, int64_t columns, int64_t blocks, int64_t chunk) {
  return {static_cast<int>(rows), static_cast<int>(columns), static_cast<int>(blocks),
          static_cast<int>(chunk)};
}

class Search {
 public:
  Search(const ConvProblem& problem, const ConvSetting& setting)
      : problem_(problem),
        window_(problem.window),
        setting_(setting),
        sizes_(*setting.variant.staged) {}

  std::vector<ConvChoice> run() && {
    add_tiles();
    // Of two tiles that cost the same, the wider one reads longer runs.
    std::ranges::sort(found_, {}, [](const ConvChoice& choice) {
      return std::tuple(choice.estimate, choice.tile.rows, choice.tile.columns, choice.tile.blocks);
    });
    found_.resize(std::min(found_.size(), kMostChoices));
    return std::move(found_);
  }

 private:
  // How many input channels to stage at a time. It does not depend on the image's size, so that one
  // packed filter serves all sizes.
  [[nodiscard]] int64_t chunk() const {
    const int64_t fitting = sizes_.patch_floats / window_.span(0) / window_.span(1);
    const int64_t cached = kChunkWeightFloats / (problem_.taps() * sizes_.block());
    // Leave room for a strip of windows, where that is possible.
    const int64_t most = std::max(
        std::min({cached, kMostChunkChannels, fitting / sizes_.strip}) / kTexelLanes * kTexelLanes,
        kTexelLanes);
    const int64_t inputs = problem_.group_inputs();
    const int64_t step = most % sizes_.block() == 0 ? sizes_.block() : kTexelLanes;
    return std::min(inputs, core::round_up(ceil_div(inputs, ceil_div(inputs, most)), step));
  }

  [[nodiscard]] double moving(int64_t pixels, int64_t channels, double per_pixel) const {
    const double each =
        setting_.reads_image
            ? kTexelOfImage * static_cast<double>(ceil_div(channels, kTexelLanes))
            : kVectorOfBuffer * static_cast<double>(ceil_div(channels, sizes_.lanes));
    return static_cast<double>(pixels) * (per_pixel + each);
  }

  // Of `panels` passes of `pixels` over `depth` inputs each. `sharers` work items use these
  // weights.
  [[nodiscard]] double multiplying(int64_t pixels, int64_t depth, int64_t panels,
                                   int64_t sharers) const {
    const int64_t strips = ceil_div(pixels, sizes_.strip);
    const auto rows = static_cast<double>(std::max(pixels, strips * kShortStrip));
    // Each unit's first work item finds the weights in no cache.
    const double cold = std::min(
        1.0, static_cast<double>(setting_.device.compute_units) / static_cast<double>(sharers));
    const double fetch = (kWeightsFromCache + cold * kWeightsFromMemory) *
                         static_cast<double>(setting_.variant.element_bytes()) / 4;
    return static_cast<double>(panels) * (static_cast<double>(depth) * (rows + fetch) +
                                          static_cast<double>(strips) * kStripStart);
  }

  void add(ConvChoice choice, int64_t items, double item_cost) {
    choice.grid.items[0] = items;
    const auto waves = static_cast<double>(ceil_div(items, setting_.device.compute_units));
    // Units never finish together, so a few long items cost more than their sum.
    choice.estimate = (item_cost + kWorkItem) * (waves + 0.15);
    found_.push_back(choice);
  }

  struct Tile {
    int64_t rows;
    int64_t columns;
    int64_t blocks;
    int64_t patch_pixels;
    int64_t places;  // How many such tiles cover the output's pixels.

    [[nodiscard]] int64_t pixels() const { return rows * columns; }
  };

  // These two give the cost of a work item but for its flush, or nothing if it does not fit.

  [[nodiscard]] std::optional<double> dense_cost(const Tile& tile) const {
    const int64_t channels = chunk();
    if (tile.patch_pixels > sizes_.patch_floats / channels) return std::nullopt;
    const int64_t chunks = ceil_div(problem_.group_inputs(), channels);
    return moving(chunks * tile.patch_pixels, channels, kStagedPixel) +
           multiplying(tile.pixels(), channels * problem_.taps(), chunks * tile.blocks,
                       tile.places);
  }

  [[nodiscard]] std::optional<double> depthwise_cost(const Tile& tile) const {
    const int64_t channels = tile.blocks * sizes_.block();
    if (tile.patch_pixels > sizes_.patch_floats / channels) return std::nullopt;
    const bool is_cached = (tile.patch_pixels + tile.pixels()) * channels <= kDepthwiseTileFloats;
    return moving(tile.patch_pixels, channels, kStagedPixel) +
           weighing(tile) * (is_cached ? 1 : 1.3);
  }

  [[nodiscard]] double weighing(const Tile& tile) const {
    return kDepthwiseTap * static_cast<double>(core::round_up(tile.pixels(), kShortStrip) *
                                               tile.blocks * problem_.taps());
  }

  void add_tile(int64_t rows, int64_t columns, int64_t blocks, int64_t channel_parts) {
    const Axes& output = problem_.output;
    const Tile tile{
        rows, columns, blocks, staged(window_, 0, rows) * staged(window_, 1, columns),
        output[kBatch] * ceil_div(output[kRow], rows) * ceil_div(output[kColumn], columns)};
    const int64_t outputs = blocks * sizes_.block();
    if ((tile.pixels() + kShortStrip - 1) * outputs > sizes_.sum_floats) return;
    const auto add_if_it_fits = [&](ConvKernel kernel, std::optional<double> cost) {
      if (!cost) return;
      add({.kernel = kernel, .tile = tile_of(rows, columns, blocks, chunk())},
          tile.places * channel_parts, *cost + moving(tile.pixels(), outputs, kFlushedPixel));
    };
    if (problem_.is_depthwise()) {
      add_if_it_fits(ConvKernel::kStagedDepthwise, depthwise_cost(tile));
    } else {
      add_if_it_fits(ConvKernel::kStagedConv, dense_cost(tile));
    }
  }

  void add_tiles() {
    if (window_.span(0) > sizes_.patch_floats / window_.span(1)) return;
    const int64_t groups = problem_.is_depthwise() ? 1 : problem_.groups;
    const int64_t all_blocks = ceil_div(problem_.output[kChannel] / groups, sizes_.block());
    const auto block_counts = even_sizes(all_blocks, sizes_.sum_floats / sizes_.block());
    for (const int64_t rows : even_sizes(problem_.output[kRow], sizes_.tile_pixels)) {
      for (const int64_t columns :
           even_sizes(problem_.output[kColumn], sizes_.tile_pixels / rows)) {
        for (const int64_t blocks : block_counts) {
          add_tile(rows, columns, blocks, groups * ceil_div(all_blocks, blocks));
        }
      }
    }
  }

  const ConvProblem& problem_;
  const graph::Window& window_;
  const ConvSetting& setting_;
  const StagedSizes& sizes_;
  std::vector<ConvChoice> found_;
};

}  // namespace

std::vector<ConvChoice> staged_choices(const ConvProblem& problem, const ConvSetting& setting) {
  return Search(problem, setting).run();
}

}  // namespace torch_accel::texture
