#include "engines/texture/host/tiling.h"

#include "engines/texture/host/patch.h"

namespace torch_accel::texture::host {
namespace {

using core::ceil_div;

// In cycles, and for one vector unless they say otherwise.
constexpr double kMultiply = 0.55;
constexpr double kDepthwiseTap = 0.8;
constexpr double kFinish = 3;
constexpr double kCopy = 3;
constexpr double kFromSecondCache = 4;
// For a float from beyond the second-level cache, as far as multiplying does not hide it.
constexpr double kFromAfar = 0.5;
constexpr double kItem = 600;
constexpr double kPanelOfItem = 300;

// The parts of the caches that a tile can count on.
constexpr int64_t kFirstCacheFloats = 6144;
constexpr double kSecondCacheShare = 0.6;

double real(int64_t number) { return static_cast<double>(number); }

int64_t pixels_of(const Axes& shape) { return core::product(shape) / shape[kChannel]; }

// Threads never finish together, so a few long items cost more than their sum.
double cycles_of(int64_t items, double item_cycles, const Machine& machine) {
  const double slack = machine.threads > 1 ? 0.25 : 0;
  return (real(ceil_div(items, machine.threads)) + slack) * (item_cycles + kItem);
}

// Of the panels or tiles: one, all, and rising multiples of the threads between.
std::vector<int64_t> part_counts(int64_t count, const Machine& machine) {
  std::vector<int64_t> counts{1};
  for (int64_t parts = std::max<int64_t>(machine.threads, 2); parts < count; parts *= 2)
    counts.push_back(parts);
  if (count > 1) counts.push_back(count);
  return counts;
}

std::vector<Grid> grids_of(const ConvProblem& problem, const Machine& machine) {
  const Axes& shape = problem.output;
  const int64_t pixels = pixels_of(shape);
  const bool has_halo = problem.window.size[0] > 1 && shape[kRow] > 1;
  std::vector<Grid> grids;
  const auto add = [&](const Axes& most) {
    const Grid grid(shape, most);
    if (std::ranges::count(grids, grid.tile(), &Grid::tile) == 0) grids.push_back(grid);
  };
  for (const int64_t most : {1, 8, 24, 48, 72, 112, 224, 448}) {
    const int64_t count = ceil_div(pixels, most);
    for (const int64_t size : {most, ceil_div(pixels, core::round_up(count, machine.threads))}) {
      add(tile_of(shape, size, size));
      if (has_halo) add(tile_of(shape, size, std::max<int64_t>(size / 4, 14)));
    }
  }
  return grids;
}

// Of a panel's multiplies. A short strip waits for the latency of its sums.
double multiplying(int64_t pixels, int64_t depth, double vectors, double each = kMultiply) {
  return vectors *
         (real(std::max<int64_t>(pixels, 4) + 1) * real(depth) * each + real(pixels) * kFinish);
}

// Of a 1x1 conv on its own.
double pointwise_cycles(const Axes& output, int64_t inputs, const Machine& machine) {
  const Axes row{1, output[kChannel], 1, pixels_of(output)};
  return dense_tiling({{1, inputs, 1, row[kColumn]}, row, {}}, false, machine).cycles;
}

}  // namespace

Tiling dense_tiling(const ConvProblem& problem, bool is_staged, const Machine& machine) {
  const int64_t panels = std::ssize(panels_of(problem, machine));
  const int64_t depth = problem.group_inputs() * problem.taps();
  const double all_vectors =
      real(problem.groups * ceil_div(problem.group_outputs(), machine.lanes));
  const double room = kSecondCacheShare * real(machine.cache_floats);
  Tiling best;
  for (const Grid& grid : grids_of(problem, machine)) {
    const int64_t pixels = grid.tile_pixels();
    const double all_inputs =
        real(Patch(problem.window, grid.tile()).pixels()) * real(problem.input[kChannel]);
    // The smallest tile is always allowed.
    if (pixels > 1 && all_inputs > 2 * room * real(problem.groups)) continue;
    for (const int64_t parts : part_counts(panels, machine)) {
      const Tiling tiling{grid, parts};
      const int64_t own_panels = ceil_div(panels, parts);
      const double vectors = all_vectors * real(own_panels) / real(panels);
      const double weights = vectors * real(machine.lanes * depth);
      const double inputs = all_inputs / real(std::min(parts, problem.groups));
      const int64_t own_items = ceil_div(tiling.items(), machine.threads);
      double fetched =
          weights + inputs < room ? weights / real(std::min(grid.size(), own_items)) : weights;
      if (inputs > room) {
        fetched += inputs * real(own_panels);
      } else {
        // The tiles that a thread makes for several parts may still be in its cache.
        const bool stays = inputs * real(grid.size()) + weights < room;
        fetched += stays ? inputs / real(std::max<int64_t>(own_items / grid.size(), 1)) : inputs;
      }
      const double item = multiplying(pixels, depth, vectors) + kPanelOfItem * real(own_panels) +
                          fetched * kFromAfar +
                          (is_staged ? inputs / real(machine.lanes) * kCopy : 0);
      const double cycles = cycles_of(tiling.items(), item, machine);
      if (cycles < best.cycles) best = {grid, parts, cycles};
    }
  }
  return best;
}

bool prefers_planes(const ConvProblem& problem, const Image& x, const Image& y,
                    const Machine& machine) {
  constexpr double kTranspose = 16;
  constexpr double kStridedCopy = 24;
  const int64_t depth = problem.group_inputs() * problem.taps();
  // That kernel fetches no weights ahead.
  if (depth * problem.group_outputs() > machine.cache_floats / 2) return false;
  const Axes& shape = problem.output;
  const double lanes = real(machine.lanes);
  const double pixels = real(pixels_of(shape));
  const double inputs = real(core::product(problem.input)) / lanes;
  const double outputs = real(core::product(shape)) / lanes;
  const bool is_depthwise = problem.is_depthwise();

  const int64_t groups = is_depthwise ? 1 : problem.groups;
  const double vectors = real(groups * ceil_div(shape[kChannel] / groups, machine.lanes));
  const bool turns_inputs =
      !x.is_interleaved() && (is_depthwise || x.shape[kChannel] >= machine.lanes);
  const double by_channels =
      pixels * vectors *
          (real(depth) * (is_depthwise || vectors == real(groups) ? kDepthwiseTap : kMultiply) +
           kFinish) +
      inputs * (turns_inputs ? kTranspose : kCopy) +
      (y.is_interleaved() ? 0 : outputs * kTranspose);

  // A short row or few channels leave too few sums to hide the latency, and loads straddle lines.
  const int64_t row_vectors = ceil_div(shape[kColumn], machine.lanes);
  const int64_t sharers = std::min<int64_t>(problem.group_outputs(), 8);
  const double each =
      std::max({kMultiply + 0.05, 4 / real(sharers * std::min<int64_t>(row_vectors, 6)),
                1.2 / real(sharers)});
  const double row_cycles = real(row_vectors) * (real(depth) * each + kFinish) + 40 / real(sharers);
  const double copies = problem.window.stride[1] == 1
                            ? 1
                            : real(problem.window.size[1]) / real(problem.window.stride[1]);
  const double unstrided = x.is_planar() ? 2 * kCopy : kTranspose;
  const double staging = problem.window.stride[1] > 1 ? kStridedCopy : unstrided;
  const double by_rows = real(core::product(shape) / shape[kColumn]) * row_cycles +
                         inputs * copies * staging + (y.is_planar() ? 0 : outputs * kTranspose);
  return by_rows < by_channels;
}

Tiling planar_tiling(const ConvProblem& problem, const Machine& machine) {
  constexpr int64_t kLeastPixels = 192;
  const Axes& shape = problem.output;
  const std::vector<Panel> panels = panels_of(problem, machine);
  const int64_t planes = problem.is_depthwise() ? widest_of(panels) : problem.group_inputs();
  const int64_t wanted = machine.threads == 1 ? 1 : 8 * machine.threads;
  // Each part of a dense conv stages the inputs again, which pays for enough outputs.
  const int64_t most_parts =
      problem.groups == 1 ? std::max<int64_t>(shape[kChannel] / 128, 1) : std::ssize(panels);
  for (int64_t pixels = machine.cache_floats / 4 / widest_of(panels);; pixels = pixels * 3 / 4) {
    const Axes tile =
        tile_of(shape, pixels, shape[kRow] == 1 ? pixels : std::max(pixels / 4, kLeastPixels));
    const Grid grid(shape, tile);
    const bool fits =
        Patch(problem.window, grid.tile(), planes, Patch::Layout::kPlanesInRuns).floats() <=
        machine.cache_floats / 3;
    if ((fits && (grid.size() * most_parts >= wanted || pixels <= kLeastPixels)) ||
        pixels <= machine.lanes) {
      return {grid, std::min(std::ssize(panels),
                             problem.groups > 1 ? most_parts : ceil_div(wanted, grid.size()))};
    }
  }
}

Tiling depthwise_tiling(const ConvProblem& problem, Neighbours neighbours, const Machine& machine) {
  const auto [narrow, projected] = neighbours;
  const int64_t channels = problem.output[kChannel];
  const int64_t panels = std::ssize(panels_of(problem, machine));
  const int64_t all_vectors = ceil_div(channels, machine.lanes);
  const int64_t width = ceil_div(all_vectors, panels) * machine.lanes;
  Tiling best;
  for (const Grid& grid : grids_of(problem, machine)) {
    const Axes& tile = grid.tile();
    const int64_t pixels = grid.tile_pixels();
    const int64_t staged = Patch(problem.window, tile).pixels();
    const int64_t inside = std::min(
        staged, tile[kBatch] * std::min(problem.window.span(0, tile[kRow]), problem.input[kRow]) *
                    std::min(problem.window.span(1, tile[kColumn]), problem.input[kColumn]));
    if (narrow > 0 ? inside > kMostProductPixels
                   : pixels > 1 && staged > machine.cache_floats / width)
      continue;
    if (projected > 0 && pixels * channels > machine.cache_floats / 4) continue;
    const int64_t spilled = staged * width > kFirstCacheFloats ? staged : 0;
    for (const int64_t parts : part_counts(projected > 0 ? 1 : panels, machine)) {
      const Tiling tiling{grid, parts};
      const int64_t own_panels = ceil_div(panels, parts);
      const double vectors = real(all_vectors * own_panels) / real(panels);
      const double weights = vectors * real(machine.lanes * (narrow + projected + problem.taps()));
      double item = multiplying(pixels, problem.taps(), vectors, kDepthwiseTap) +
                    3 * kPanelOfItem * real(own_panels);
      item += narrow > 0 ? multiplying(inside, narrow, vectors) : real(inside) * vectors * kCopy;
      item += real(staged - inside) * vectors;
      item += real(spilled) * vectors * kFromSecondCache;
      if (projected > 0)
        item += multiplying(pixels, channels, real(ceil_div(projected, machine.lanes)));
      item += kFromAfar * weights /
              real(std::min(grid.size(), ceil_div(tiling.items(), machine.threads)));
      const double cycles = cycles_of(tiling.items(), item, machine);
      if (cycles < best.cycles) best = {grid, parts, cycles};
    }
  }
  return best;
}

Neighbours neighbours_to_fuse(const ConvProblem& problem, Neighbours candidates,
                              const Machine& machine) {
  // Writing a value and reading it again.
  const auto passing = [&](const Axes& shape) {
    const double floats = real(core::product(shape)) / real(machine.threads);
    const bool stays = floats < real(machine.cache_floats) / 4;
    return kItem + floats * (stays ? 2 * kFromSecondCache / real(machine.lanes) : 3 * kFromAfar);
  };
  const auto [narrow, projected] = candidates;
  const double expanding =
      narrow == 0 ? 0 : pointwise_cycles(problem.input, narrow, machine) + passing(problem.input);
  Axes result = problem.output;
  result[kChannel] = projected;
  const double projecting =
      projected == 0
          ? 0
          : pointwise_cycles(result, problem.output[kChannel], machine) + passing(problem.output);
  Neighbours best;
  double least = std::numeric_limits<double>::infinity();
  for (const Neighbours each : {Neighbours{}, {narrow, 0}, {0, projected}, candidates}) {
    const double cycles = depthwise_tiling(problem, each, machine).cycles +
                          (each.expanded_from == 0 ? expanding : 0) +
                          (each.projected_to == 0 ? projecting : 0);
    if (cycles < least) std::tie(best, least) = std::pair(each, cycles);
  }
  return best;
}

std::optional<WinogradTiling> winograd_tiling(const ConvProblem& problem, const Machine& machine) {
  if (!suits_winograd(problem)) return std::nullopt;
  const Axes& shape = problem.output;
  const int64_t inputs = problem.input[kChannel];
  const int64_t outputs = shape[kChannel];
  const Axes padded{shape[kBatch], 1, core::round_up(shape[kRow], kTileSide),
                    core::round_up(shape[kColumn], kTileSide)};
  WinogradTiling best{Grid(padded, {1, 1, kTileSide, kTileSide})};
  const int64_t tiles = best.tiles.size();

  // For a vector of weights, of inputs and of outputs.
  constexpr double kTransformWeights = 120;
  constexpr double kTransformInputs = 250;
  constexpr double kTransformBack = 300;
  const double vectors = real(ceil_div(outputs, machine.lanes));
  const auto item_cycles = [&](int64_t count, double share) {
    return real(count * ceil_div(inputs, machine.lanes)) * kTransformInputs +
           share * vectors *
               (real(inputs) * (kTransformWeights + real(count * kPoints) * 0.6) +
                real(count) * kTransformBack);
  };
  // The threads have no say in this, so that they do not change the result.
  if (item_cycles(tiles, 1) > multiplying(pixels_of(shape), 9 * inputs, vectors))
    return std::nullopt;

  const int64_t panels = std::ssize(panels_of(problem, machine));
  const int64_t tile_floats = kPoints * (inputs + machine.winograd.panel_vectors * machine.lanes);
  const auto most =
      std::clamp<int64_t>(static_cast<int64_t>(0.65 * real(machine.cache_floats)) / tile_floats, 16,
                          kMostWinogradTiles);
  const int64_t fewest = ceil_div(tiles, most);
  double least = std::numeric_limits<double>::infinity();
  for (const int64_t groups : {fewest, std::min(core::round_up(fewest, machine.threads), tiles)}) {
    for (const int64_t parts : part_counts(panels, machine)) {
      const double share = real(ceil_div(panels, parts)) / real(panels);
      const double fetching = kFromAfar * share * real(9 * inputs * outputs) / 2;
      const double cycles = cycles_of(
          groups * parts, item_cycles(ceil_div(tiles, groups), share) + fetching, machine);
      if (cycles < least)
        std::tie(best.groups, best.parts, least) = std::tuple(groups, parts, cycles);
    }
  }
  return best;
}

}  // namespace torch_accel::texture::host
