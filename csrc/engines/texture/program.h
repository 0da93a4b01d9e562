#pragma once

#include <limits>
#include <memory>
#include <variant>

#include "engines/texture/form.h"
#include "engines/texture/kernels/arguments.h"
#include "graph/ir.h"

namespace torch_accel::texture {

// A partition as commands over numbered slots. It knows no device, scope or address.

// Kernels index with ints, and add window terms to their coordinates.
constexpr int64_t kMostElements = int64_t{1} << 30;

struct Slot {
  enum class Kind : uint8_t {
    kTexels,
    kFilter,
    // The rest are floats as PyTorch lays them out, and their shape is [1, 1, 1, count].
    kFloats,
    kInput,
    kInputCopy,  // Made row-major on the host, since it is a small part of its tensor.
    kOutput,
  };

  Kind kind;
  Axes shape;
  graph::ValueId value;  // Whose elements it holds.

  [[nodiscard]] bool is_activation() const {
    return kind == Kind::kTexels || kind == Kind::kFloats;
  }
};

// The weights that make an epilogue's terms. All may be absent; mean and variance come together.
struct ChannelTerms {
  enum Term : uint8_t { kVariance, kMean, kNormWeight, kNormBias, kBias, kSlopes, kCount };

  std::array<graph::ValueId, kCount> values{graph::kAbsent, graph::kAbsent, graph::kAbsent,
                                            graph::kAbsent, graph::kAbsent, graph::kAbsent};
  double epsilon = 0;
};

// What follows a kernel's own work, in this order.
struct Epilogue {
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

  ChannelTerms terms;
  std::optional<graph::Mapping> combination;
  View operand;
  graph::Mapping activation{graph::Function::kClamp, -kInfinity, kInfinity};
};

struct ConvProblem {
  Axes input;
  Axes output;
  graph::Window window;  // Its padding may be negative, and only that before counts.
  int64_t groups = 1;
  int64_t narrow_channels = 0;  // If not zero, a 1x1 conv of so many makes the input on the way.

  auto operator<=>(const ConvProblem&) const = default;
  [[nodiscard]] int64_t group_inputs() const { return input[kChannel] / groups; }
  [[nodiscard]] int64_t group_outputs() const { return output[kChannel] / groups; }
  [[nodiscard]] int64_t taps() const { return window.size[0] * window.size[1]; }
  // Of the direct algorithm.
  [[nodiscard]] int64_t multiply_adds() const {
    return core::product(output) * taps() * group_inputs() + core::product(input) * narrow_channels;
  }
  [[nodiscard]] bool is_depthwise() const { return group_inputs() == 1 && group_outputs() == 1; }
  // Whether no texel holds channels of two groups.
  [[nodiscard]] bool has_whole_slices() const {
    return groups == 1 || (group_inputs() % kTexelLanes == 0 && group_outputs() % kTexelLanes == 0);
  }
};

// Where a conv's weights are in a row-major tensor.
struct FilterLayout {
  int64_t first = 0;
  int64_t group = 0;
  int64_t output = 0;  // Within a group, as is `input`.
  int64_t input = 0;
  int64_t row = 0;
  int64_t column = 0;
};

struct Command;

struct Conv {
  ConvProblem problem;
  SlotId filter;
  FilterLayout layout;
  int64_t phases = 1;  // How many convs share the weights of one transposed conv.
  std::shared_ptr<const Command> expansion{};  // That 1x1 conv, whose source the command reads.
};

struct Elementwise {};

struct Conversion {
  bool to_texels;
  SlotId floats;
  Form form;
};

// One launch. It reads `x` and writes `y`; a conversion has its floats in place of one of them.
struct Command {
  std::string name;
  std::variant<Conv, Elementwise, Conversion, arguments::Pooling, arguments::Upsampling> work;
  View x;
  View y;
  Epilogue epilogue{};

  // Of what it makes.
  [[nodiscard]] const Axes& shape() const { return (y.slot == kNoSlot ? x : y).shape; }
  // Some may be kNoSlot.
  [[nodiscard]] std::array<SlotId, 2> reads() const {
    const auto* conversion = std::get_if<Conversion>(&work);
    return {conversion != nullptr && conversion->to_texels ? conversion->floats : x.slot,
            epilogue.operand.slot};
  }
  [[nodiscard]] SlotId writes() const {
    return y.slot == kNoSlot ? std::get<Conversion>(work).floats : y.slot;
  }
};

struct Program {
  std::vector<Slot> slots;
  std::vector<Command> commands;
  std::vector<int64_t> waves;  // By command, rising, if some of them may run at once.

  [[nodiscard]] int64_t wave_of(int64_t command) const {
    return waves.empty() ? command : waves[command];
  }
};

}  // namespace torch_accel::texture
