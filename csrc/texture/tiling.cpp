#include "texture/tiling.h"

#include <algorithm>
#include <limits>

#include "core/arithmetic.h"
#include "texture/scope.h"

namespace torch_accel::texture {
namespace {

using core::ceil_div;

// One block's weights for one chunk should stay in the first-level cache while the strips pass.
constexpr int64_t kChunkWeightFloats = 4608;
constexpr int64_t kMostChunkChannels = 128;

// Rough costs on a CPU runtime, in multiply-adds of one vector.
constexpr double kImageReadCost = 80;
constexpr double kBufferReadCost = 6;
constexpr double kWeightFetchCost = 3;
constexpr double kWorkItemCost = 500;

// As `span` in conv.cl.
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

double estimate(const Blocking& blocking, int64_t compute_units, const ConvProblem& problem,
                const arguments::ConvTile& tile) {
  const graph::Window& window = problem.window;
  const auto texels =
      static_cast<double>(staged(window, 0, tile.rows) * staged(window, 1, tile.columns) *
                          ceil_div(problem.input_channels, kTexelLanes));
  const auto weight_vectors = static_cast<double>(window.size[0] * window.size[1] *
                                                  problem.input_channels * 2 * tile.blocks);
  const auto pixels =
      static_cast<double>(core::round_up(int64_t{tile.rows} * tile.columns, blocking.strip));
  const double item = texels * (problem.reads_image ? kImageReadCost : kBufferReadCost) +
                      weight_vectors * (pixels + kWeightFetchCost) + kWorkItemCost;
  const auto waves = static_cast<double>(ceil_div(conv_work_items(blocking, problem.output, tile),
                                                  compute_units * blocking.items_per_unit));
  // Units never finish together, so a few long items cost more than their sum.
  return item * (waves + 0.25);
}

}  // namespace

Blocking blocking_for(const opencl::DeviceInfo& device) {
  if (!device.is_cpu) return kGpuBlocking;
  return device.float_lanes >= kWideCpuBlocking.lanes ? kWideCpuBlocking : kNarrowCpuBlocking;
}

std::optional<int64_t> choose_chunk(const Blocking& blocking, const graph::Window& window,
                                    int64_t input_channels) {
  const int64_t fitting = blocking.patch_floats / window.span(0) / window.span(1);
  if (fitting < std::min(input_channels, kTexelLanes)) return std::nullopt;
  const int64_t cached =
      kChunkWeightFloats / (window.size[0] * window.size[1] * blocking.block_channels());
  // Leave room for a strip of windows, where that is possible.
  const int64_t wanted = std::min({cached, kMostChunkChannels, fitting / blocking.strip});
  return std::min(input_channels, std::max(wanted - wanted % kTexelLanes, kTexelLanes));
}

arguments::ConvTile choose_tile(const Blocking& blocking, int64_t compute_units,
                                const ConvProblem& problem) {
  const graph::Window& window = problem.window;
  const int64_t chunk = choose_chunk(blocking, window, problem.input_channels).value_or(0);
  const auto block_counts = even_sizes(ceil_div(problem.output[1], blocking.block_channels()),
                                       blocking.tile_sums / blocking.strip);
  arguments::ConvTile best{};
  double least = std::numeric_limits<double>::infinity();
  for (const int64_t rows : even_sizes(problem.output[2], blocking.tile_pixels)) {
    for (const int64_t columns : even_sizes(problem.output[3], blocking.tile_pixels / rows)) {
      const int64_t patch_pixels = staged(window, 0, rows) * staged(window, 1, columns);
      if (patch_pixels > blocking.patch_floats / chunk) break;
      for (const int64_t blocks : block_counts) {
        if (core::round_up(rows * columns, blocking.strip) * blocks > blocking.tile_sums) break;
        const arguments::ConvTile tile{static_cast<int>(rows), static_cast<int>(columns),
                                       static_cast<int>(blocks), static_cast<int>(chunk)};
        if (const double cost = estimate(blocking, compute_units, problem, tile); cost < least) {
          best = tile;
          least = cost;
        }
      }
    }
  }
  return best;
}

int64_t conv_work_items(const Blocking& blocking, const graph::Shape& output,
                        const arguments::ConvTile& tile) {
  return output[0] * ceil_div(output[1], blocking.block_channels() * tile.blocks) *
         ceil_div(output[2], tile.rows) * ceil_div(output[3], tile.columns);
}

}  // namespace torch_accel::texture
