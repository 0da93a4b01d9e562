#pragma once

#include <memory>
#include <utility>

#include "engines/texture/host/filter.h"

namespace torch_accel::texture::host {

// A command's weights during one run. Any of them may be null.
struct Weights {
  const Filter* filter = nullptr;
  const float* scales = nullptr;
  const float* shifts = nullptr;
  const float* slopes = nullptr;
  int64_t slope_step = 1;  // Zero if one slope stands for all.

  // For the channels from `first` on. It has the activation if that is a light one.
  [[nodiscard]] Finish finish(const graph::Mapping& activation, int64_t first) const {
    const auto own = [&](const float* terms) { return terms == nullptr ? nullptr : terms + first; };
    if (activation.function != graph::Function::kClamp) {
      return {.scales = own(scales),
              .shifts = own(shifts),
              .is_hardswish = activation.function == graph::Function::kHardswish};
    }
    return {own(scales), own(shifts), activation.a, activation.b};
  }
  // `to` has the channels from `first` on.
  void activate(const Machine& machine, const graph::Mapping& activation, const Image& x,
                const Image& to, int64_t first) const {
    const float* own = slopes == nullptr ? nullptr : slopes + first * slope_step;
    machine.light.map(activation, x, Image::of_channels(own, to.shape, slope_step), to);
  }
  // What `finish` has left to do.
  void activate_in_place(const Machine& machine, const graph::Mapping& activation, const Image& y,
                         int64_t first) const {
    if (activation.function == graph::Function::kClamp ||
        activation.function == graph::Function::kHardswish)
      return;
    activate(machine, activation, y, y, first);
  }
};

enum Role : uint8_t {
  kInput,
  kOperand,  // The epilogue's.
  kGate,     // Multiplies the input of a pointwise conv.
  kOutput,
  kSums,  // Of a depthwise conv's output, with a pixel for each of its tiles.
  kRoleCount,
};

// The commands that one pass runs. Only a depthwise conv has a 1x1 conv before or after it.
enum Part : uint8_t { kExpansion, kMain, kProjection, kPartCount };
using Commands = std::array<const Command*, kPartCount>;

// While a program is planned, its images have no data.
using Images = std::array<Image, kRoleCount>;

struct Operands {
  Images images;
  std::array<Weights, kPartCount> weights;
};

// Hands out one thread's scratch memory.
class Bench {
 public:
  static constexpr int64_t kAlignment = 16;

  // Returns where they start.
  int64_t reserve(int64_t floats) {
    return std::exchange(size_, size_ + core::round_up(floats, kAlignment));
  }
  [[nodiscard]] int64_t size() const { return size_; }

 private:
  int64_t size_ = 0;
};

// The work of one pass, in items that any thread can do.
class Task {
 public:
  virtual ~Task() = default;

  [[nodiscard]] virtual int64_t items(const Operands& operands) const = 0;
  virtual void run(const Operands& operands, int64_t item, float* scratch) const = 0;
  [[nodiscard]] virtual int64_t scratch_floats() const { return 0; }
  // For a profile.
  [[nodiscard]] virtual std::string kernel() const = 0;
  // For the log.
  [[nodiscard]] virtual std::string details() const { return kernel(); }
};

// For any command but a conv.
std::unique_ptr<Task> light_task(const Command& command, const Images& images,
                                 const Machine& machine);

}  // namespace torch_accel::texture::host
