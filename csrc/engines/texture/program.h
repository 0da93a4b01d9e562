#pragma once

#include <algorithm>
#include <limits>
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

// An input that is neither floats nor bools is one number, as a trace wraps those of Python.
inline float number_at(const void* address, graph::Type type) {
  return type == graph::Type::kInt64 ? static_cast<float>(*static_cast<const int64_t*>(address))
                                     : static_cast<float>(*static_cast<const double*>(address));
}

// The weights that make an epilogue's terms. All may be absent; mean and variance come together.
struct ChannelTerms {
  enum Term : uint8_t { kVariance, kMean, kNormWeight, kNormBias, kBias, kSlopes, kCount };

  std::array<graph::ValueId, kCount> values{graph::kAbsent, graph::kAbsent, graph::kAbsent,
                                            graph::kAbsent, graph::kAbsent, graph::kAbsent};
  double epsilon = 0;

  [[nodiscard]] bool any() const { return std::ranges::count(values, graph::kAbsent) < kCount; }
};

// What follows a kernel's own work, in this order.
struct Epilogue {
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

  ChannelTerms terms{};
  std::optional<graph::Mapping> combination{};
  View operand{};
  graph::Mapping activation{graph::Function::kClamp, -kInfinity, kInfinity};

  [[nodiscard]] bool activates() const {
    return activation.function != graph::Function::kClamp || activation.a != -kInfinity ||
           activation.b != kInfinity;
  }
};

struct ConvProblem {
  Axes input;
  Axes output;
  graph::Window window;  // Its padding may be negative, and only that before counts.
  int64_t groups = 1;

  auto operator<=>(const ConvProblem&) const = default;
  [[nodiscard]] int64_t group_inputs() const { return input[kChannel] / groups; }
  [[nodiscard]] int64_t group_outputs() const { return output[kChannel] / groups; }
  [[nodiscard]] int64_t taps() const { return window.size[0] * window.size[1]; }
  // Of the direct algorithm.
  [[nodiscard]] int64_t multiply_adds() const {
    return core::product(output) * taps() * group_inputs();
  }
  [[nodiscard]] bool is_depthwise() const { return group_inputs() == 1 && group_outputs() == 1; }
  // Whether each output pixel is made from the input pixel in its place.
  [[nodiscard]] bool is_pointwise() const {
    return taps() == 1 && groups == 1 && window.pad_before == graph::Pair{0, 0} &&
           window.stride == graph::Pair{1, 1} && input[kRow] == output[kRow] &&
           input[kColumn] == output[kColumn];
  }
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

struct Conv {
  ConvProblem problem;
  SlotId filter;
  FilterLayout layout;
  int64_t phases = 1;  // How many convs share the weights of one transposed conv.
};

struct Elementwise {};

struct Conversion {
  bool to_texels;
  SlotId floats;
  Form form;
};

struct Resizing {
  graph::UpsampleParams params;
  int axes;  // With one, it is the columns.
};

// Each pixel's channels share their statistics, or else each group's channels over a whole image.
struct Normalization {
  enum class Kind : uint8_t { kStandard, kRootMeanSquare, kSoftmax, kLogSoftmax };

  Kind kind;
  float epsilon = 0;
  int64_t group_channels = 0;  // Zero for pixels.
};

// One launch. It reads `x` and writes `y`; a conversion has its floats in place of one of them.
struct Command {
  std::string name;
  std::variant<Conv, Elementwise, Conversion, arguments::Pooling, Resizing, Normalization> work;
  View x;
  View y;
  Epilogue epilogue{};

  [[nodiscard]] bool is_copy() const {
    return std::holds_alternative<Conversion>(work) ||
           (std::holds_alternative<Elementwise>(work) && !epilogue.terms.any() &&
            !epilogue.combination && !epilogue.activates());
  }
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

// "conv2d 3x3 stride 2x2 [1, 3, 8, 8] -> [1, 16, 4, 4]"
std::string label_of(const Command& command);

struct Program {
  std::vector<Slot> slots;
  std::vector<Command> commands;
  std::vector<int64_t> waves;  // By command, rising, if some of them may run at once.

  [[nodiscard]] int64_t wave_of(int64_t command) const {
    return waves.empty() ? command : waves[command];
  }
};

}  // namespace torch_accel::texture
