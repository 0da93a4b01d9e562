#pragma once

#include "engines/texture/host/filter.h"

// How convs are cut into items, by rough counts of cycles.

namespace torch_accel::texture::host {

// An item makes one tile of pixels, for one of `parts` runs of panels. The tiles of a part follow
// each other, so that its weights stay in the cache.
struct Tiling {
  Grid grid;
  int64_t parts = 1;
  double cycles = std::numeric_limits<double>::infinity();

  [[nodiscard]] int64_t items() const { return grid.size() * parts; }
};

// `is_staged` says whether the inputs are copied into a patch.
Tiling dense_tiling(const ConvProblem& problem, bool is_staged, const Machine& machine);

// Whether vectors along the rows would beat vectors along the channels, with images in these
// layouts.
bool prefers_planes(const ConvProblem& problem, const Image& x, const Image& y,
                    const Machine& machine);
Tiling planar_tiling(const ConvProblem& problem, const Machine& machine);

// The channels of the 1x1 convs that run within a depthwise one. Zero if there is none.
struct Neighbours {
  int64_t expanded_from = 0;
  int64_t projected_to = 0;
};
Tiling depthwise_tiling(const ConvProblem& problem, Neighbours neighbours, const Machine& machine);
// Which of its neighbours are worth running within it.
Neighbours neighbours_to_fuse(const ConvProblem& problem, Neighbours candidates,
                              const Machine& machine);

constexpr int64_t kMostWinogradTiles = 56;

// An item makes one of `groups` runs of Winograd's tiles.
struct WinogradTiling {
  Grid tiles;
  int64_t groups = 1;
  int64_t parts = 1;
};
// Nothing if the direct algorithm is faster.
std::optional<WinogradTiling> winograd_tiling(const ConvProblem& problem, const Machine& machine);

}  // namespace torch_accel::texture::host
