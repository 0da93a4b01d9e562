#include <cmath>

#include "engines/texture/host/resizing.h"
#include "engines/texture/host/task.h"

namespace torch_accel::texture::host {
namespace {

using graph::Function;

// Few enough to stay in a cache between the steps of an epilogue.
constexpr int64_t kItemFloats = 8192;
constexpr int64_t kChannelBlock = 64;

// `weight` is how many floats are read for each that is written.
Grid grid_for(const Axes& shape, int64_t least_pixels, int64_t weight = 1) {
  const int64_t floats = kItemFloats / std::max<int64_t>(weight / 4, 1);
  const int64_t pixels = std::max(floats / shape[kChannel], least_pixels);
  Axes tile = tile_of(shape, pixels, pixels);
  tile[kChannel] =
      core::round_up(floats / (tile[kBatch] * tile[kRow] * tile[kColumn]) + 1, kChannelBlock);
  return {shape, tile};
}

class TiledTask : public Task {
 public:
  TiledTask(const Command& command, const Machine& machine, const Grid& grid, const char* kernel)
      : command_(command), machine_(machine), grid_(grid), kernel_(kernel) {}

  [[nodiscard]] int64_t items(const Operands& /*operands*/) const final { return grid_.size(); }
  void run(const Operands& operands, int64_t item, float* scratch) const final {
    run_tile(operands.images, operands.weights[kMain], grid_[item], scratch);
  }
  [[nodiscard]] std::string kernel() const final { return kernel_; }
  virtual void run_tile(const Images& images, const Weights& weights, const Box& box,
                        float* scratch) const = 0;

 protected:
  [[nodiscard]] const Command& command() const { return command_; }
  [[nodiscard]] const Machine& machine() const { return machine_; }
  [[nodiscard]] const Axes& tile() const { return grid_.tile(); }
  // With one number of `terms` for each of the tile's channels.
  void map_by_channel(graph::Mapping mapping, const Image& x, const float* terms,
                      const Image& y) const {
    machine_.light.map(mapping, x, Image::of_channels(terms, y.shape), y);
  }

 private:
  const Command& command_;
  const Machine& machine_;
  Grid grid_;
  const char* kernel_;
};

class CopyTask final : public TiledTask {
 public:
  // A plane is read in runs of a few cache lines.
  CopyTask(const Command& command, const Axes& shape, const Machine& machine)
      : TiledTask(command, machine, grid_for(shape, 256), "copy") {}

  void run_tile(const Images& images, const Weights& /*weights*/, const Box& box,
                float* /*scratch*/) const override {
    machine().light.copy(images[kInput].part(box), images[kOutput].part(box));
  }
};

class ElementwiseTask final : public TiledTask {
 public:
  ElementwiseTask(const Command& command, const Axes& shape, const Machine& machine)
      : TiledTask(command, machine, grid_for(shape, 1), "elementwise") {}

  void run_tile(const Images& images, const Weights& weights, const Box& box,
                float* /*scratch*/) const override {
    const Epilogue& epilogue = command().epilogue;
    const Image y = images[kOutput].part(box);
    const int64_t first = box.first[kChannel];
    Image latest = images[kInput].part(box);
    if (weights.scales != nullptr) {
      map_by_channel({Function::kMultiply}, std::exchange(latest, y), weights.scales + first, y);
    }
    if (weights.shifts != nullptr) {
      map_by_channel({Function::kAdd, 1}, std::exchange(latest, y), weights.shifts + first, y);
    }
    if (epilogue.combination) {
      machine().light.map(*epilogue.combination, std::exchange(latest, y),
                          images[kOperand].part(box), y);
    }
    if (epilogue.activates()) weights.activate(machine(), epilogue.activation, latest, y, first);
  }
};

class PoolTask final : public TiledTask {
 public:
  PoolTask(const Command& command, const Images& images, const Machine& machine)
      : TiledTask(
            command, machine,
            grid_for(images[kOutput].shape, 1, images[kInput].pixels() / images[kOutput].pixels()),
            "pool") {}

  void run_tile(const Images& images, const Weights& /*weights*/, const Box& box,
                float* /*scratch*/) const override {
    machine().light.pool(std::get<arguments::Pooling>(command().work), images[kInput],
                         images[kOutput], box);
  }
};

class ResizeTask final : public TiledTask {
 public:
  ResizeTask(const Command& command, const Machine& machine)
      : TiledTask(command, machine, grid_for(command.y.shape, 1), "resize"),
        down_(taps_of(command, kRow)),
        across_(taps_of(command, kColumn)) {}

  void run_tile(const Images& images, const Weights& /*weights*/, const Box& box,
                float* /*scratch*/) const override {
    machine().light.resize(down_, across_, images[kInput], images[kOutput], box);
  }

 private:
  Taps down_;
  Taps across_;
};

class PixelNormTask final : public TiledTask {
 public:
  PixelNormTask(const Command& command, const Axes& shape, const Machine& machine)
      : TiledTask(command, machine,
                  {shape, tile_of(shape, kItemFloats / shape[kChannel], kItemFloats)},
                  "normalize") {}

  void run_tile(const Images& images, const Weights& weights, const Box& box,
                float* /*scratch*/) const override {
    machine().light.normalize_pixels(std::get<Normalization>(command().work),
                                     images[kInput].part(box), {weights.scales, weights.shifts},
                                     images[kOutput].part(box));
  }
};

// An item has whole groups of one image.
class GroupNormTask final : public TiledTask {
 public:
  GroupNormTask(const Command& command, const Axes& shape, const Machine& machine)
      : TiledTask(command, machine, grid_of_groups(command, shape), "normalize") {}

  [[nodiscard]] int64_t scratch_floats() const override { return 2 * tile()[kChannel]; }

  void run_tile(const Images& images, const Weights& weights, const Box& box,
                float* scratch) const override {
    const auto& how = std::get<Normalization>(command().work);
    const Image x = images[kInput].part(box);
    const Image y = images[kOutput].part(box);
    const int64_t channels = box.shape[kChannel];
    const std::span means(scratch, channels);
    const std::span scales(scratch + channels, channels);
    const auto average_by_group = [&](bool squares, std::span<float> to) {
      machine().light.sum(x, means.data(), squares, to.data());
      for (int64_t first = 0; first < channels; first += how.group_channels) {
        const auto group = to.subspan(first, how.group_channels);
        const double total = std::reduce(group.begin(), group.end(), 0.0);
        std::ranges::fill(group, static_cast<float>(
                                     total / static_cast<double>(how.group_channels * x.pixels())));
      }
    };
    std::ranges::fill(means, 0);
    if (how.kind == Normalization::Kind::kStandard) {
      // From one of its own numbers, a flat group's mean is exact. Any error would be scaled up.
      for (int64_t i = 0; i < channels; ++i) means[i] = x.data[i - i % how.group_channels];
      average_by_group(false, scales);
      std::ranges::transform(means, scales, means.begin(), std::plus());
    }
    average_by_group(true, scales);
    const int64_t first = box.first[kChannel];
    for (int64_t i = 0; i < channels; ++i) {
      scales[i] = (weights.scales == nullptr ? 1 : weights.scales[first + i]) /
                  std::sqrt(scales[i] + how.epsilon);
    }
    const Grid parts(y.shape, tile_of(y.shape, kItemFloats / 2 / channels, kItemFloats));
    for (int64_t index = 0; index < parts.size(); ++index) {
      const Image to = y.part(parts[index]);
      map_by_channel({Function::kAdd, -1}, x.part(parts[index]), means.data(), to);
      map_by_channel({Function::kMultiply}, to, scales.data(), to);
      if (weights.shifts != nullptr)
        map_by_channel({Function::kAdd, 1}, to, weights.shifts + first, to);
    }
  }

 private:
  static Grid grid_of_groups(const Command& command, const Axes& shape) {
    constexpr int64_t kLineFloats = 16;
    const int64_t group = std::get<Normalization>(command.work).group_channels;
    return {shape, {1, std::lcm(group, kLineFloats), shape[kRow], shape[kColumn]}};
  }
};

}  // namespace

std::unique_ptr<Task> light_task(const Command& command, const Images& images,
                                 const Machine& machine) {
  const Axes& shape = images[kOutput].shape;
  if (command.is_copy()) return std::make_unique<CopyTask>(command, shape, machine);
  if (std::holds_alternative<arguments::Pooling>(command.work)) {
    return std::make_unique<PoolTask>(command, images, machine);
  }
  if (std::holds_alternative<Resizing>(command.work))
    return std::make_unique<ResizeTask>(command, machine);
  const auto* norm = std::get_if<Normalization>(&command.work);
  if (norm == nullptr) return std::make_unique<ElementwiseTask>(command, shape, machine);
  if (norm->group_channels == 0) return std::make_unique<PixelNormTask>(command, shape, machine);
  return std::make_unique<GroupNormTask>(command, shape, machine);
}

}  // namespace torch_accel::texture::host
