#include "engines/texture/weights.h"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.h"
#include "engines/texture/input_gains.h"

namespace torch_accel::texture {
namespace {

constexpr int64_t kLargestBlock = kWideSizes.lanes * 2;
constexpr size_t kMostPoints = 6;  // Along one axis.

// Reads the weights of one block of output channels.
class BlockReader {
 public:
  BlockReader(const float* weights, const Conv& conv, int64_t first_output, int64_t end_output)
      : layout_(conv.layout),
        width_(conv.problem.window.size[1]),
        lanes_(end_output - first_output) {
    const int64_t per_group = conv.problem.group_outputs();
    for (int64_t output = first_output; output < end_output; ++output) {
      firsts_.at(output - first_output) = weights + layout_.first +
                                          output / per_group * layout_.group +
                                          output % per_group * layout_.output;
    }
  }

  [[nodiscard]] int64_t offset_of_tap(int64_t tap) const {
    return tap / width_ * layout_.row + tap % width_ * layout_.column;
  }
  void read(int64_t tap_offset, int64_t input, float* to) const {
    const int64_t offset = tap_offset + input * layout_.input;
    for (int64_t lane = 0; lane < lanes_; ++lane) to[lane] = firsts_[lane][offset];
  }

 private:
  FilterLayout layout_;
  int64_t width_;
  int64_t lanes_;
  std::array<const float*, kLargestBlock> firsts_{};
};

void pack_block(const BlockReader& reader, const ConvProblem& problem, const FilterFormat& format,
                float* to) {
  for (int64_t first = 0; first < format.inputs; first += format.chunk) {
    const int64_t end = std::min(first + format.chunk, format.inputs);
    for (int64_t tap = 0; tap < problem.taps(); ++tap) {
      const int64_t offset = reader.offset_of_tap(tap);
      for (int64_t input = first; input < end; ++input, to += format.block) {
        if (input < problem.group_inputs()) reader.read(offset, input, to);
      }
    }
  }
}

using Transform = std::vector<std::array<float, 3>>;

// Each row evaluates three taps at a point, and divides by the product of its distances to the
// other points.
Transform filter_transform(int64_t side) {
  const auto [near, far] = kWinogradPoints;
  const auto points =
      side == 2 ? std::vector{0.0, 1.0, -1.0} : std::vector{0.0, near, -near, far, -far};
  Transform rows;
  for (const double point : points) {
    double scale = 1;
    for (const double other : points) scale /= other == point ? 1 : point - other;
    rows.push_back({static_cast<float>(scale), static_cast<float>(scale * point),
                    static_cast<float>(scale * point * point)});
  }
  rows.push_back({0, 0, 1});
  return rows;
}

// Writes [point][input][block], with the points `point_pitch` apart.
template <size_t Block>
void transform_block(const BlockReader& reader, const Transform& transform, int64_t inputs,
                     int64_t point_pitch, float* to) {
  using Lanes = std::array<float, Block>;
  const auto combine = [](const std::array<float, 3>& by, const std::array<Lanes, 3>& taps) {
    Lanes sum;
    for (size_t i = 0; i < Block; ++i) {
      sum[i] = by[0] * taps[0][i] + by[1] * taps[1][i] + by[2] * taps[2][i];
    }
    return sum;
  };
  std::array<int64_t, 9> offsets{};
  for (size_t tap = 0; tap < offsets.size(); ++tap) offsets[tap] = reader.offset_of_tap(tap);
  std::array<std::array<Lanes, 3>, 3> columns{};
  std::array<std::array<Lanes, 3>, kMostPoints> halfway{};
  for (int64_t input = 0; input < inputs; ++input, to += Block) {
    for (size_t tap = 0; tap < offsets.size(); ++tap) {
      reader.read(offsets[tap], input, columns[tap % 3][tap / 3].data());
    }
    float* point = to;
    for (size_t row = 0; row < transform.size(); ++row) {
      for (size_t j = 0; j < 3; ++j) halfway[row][j] = combine(transform[row], columns[j]);
      for (const auto& across : transform) {
        std::ranges::copy(combine(across, halfway[row]), point);
        point += point_pitch;
      }
    }
  }
}

void pack_transform(const float* weights, const Conv& conv, const FilterFormat& format,
                    std::span<float> packed) {
  const Transform transform = filter_transform(format.side);
  const int64_t points = std::ssize(transform) * std::ssize(transform);
  const int64_t outputs = conv.problem.output[kChannel];
  for (int64_t first = 0; first < outputs; first += format.block) {
    const int64_t bundle = first - first % kWinogradBundle;
    const int64_t width = std::min(kWinogradBundle, core::round_up(outputs, format.block) - bundle);
    const BlockReader reader(weights, conv, first, std::min(first + format.block, outputs));
    const auto run = format.block == kLargestBlock ? transform_block<kLargestBlock>
                                                   : transform_block<kNarrowSizes.lanes * 2>;
    run(reader, transform, format.inputs, width * format.inputs,
        &packed[(bundle * points + first - bundle) * format.inputs]);
  }
}

void pack_taps(const float* weights, const Conv& conv, const FilterFormat& format, float* to) {
  const ConvProblem& problem = conv.problem;
  const int64_t run_length = problem.output[kChannel] / format.runs;
  for (int64_t end = run_length; end <= problem.output[kChannel]; end += run_length) {
    for (int64_t first = end - run_length; first < end; first += format.block) {
      pack_block({weights, conv, first, std::min(first + format.block, end)}, problem, format, to);
      to += format.block * problem.taps() * format.inputs;
    }
  }
}

int64_t elements_per_tap(const ConvProblem& problem, const FilterFormat& format) {
  return format.runs * core::round_up(problem.output[kChannel] / format.runs, format.block) *
         format.inputs;
}

}  // namespace

int64_t FilterFormat::elements(const ConvProblem& problem) const {
  const int64_t per_tap = elements_per_tap(problem, *this);
  if (side == 0) return per_tap * problem.taps();
  return per_tap * ((side + 2) * (side + 2) + problem.taps()) + 2 * core::round_up(inputs, block);
}

FilterFormat filter_format(const ConvProblem& problem, const ConvChoice& choice,
                           const Variant& variant) {
  const int64_t inputs = problem.group_inputs();
  if (choice.kernel == ConvKernel::kBlockedConv) {
    const int64_t padded = core::round_up(inputs, kTexelLanes);
    return {1, kTexelLanes, padded, padded, 0};
  }
  if (choice.tile.blocks == 0) return {1, variant.lanes(), inputs, inputs, 0};
  return {problem.is_depthwise() ? 1 : problem.groups, variant.staged->block(), inputs,
          choice.tile.chunk, choice.side};
}

int64_t most_packed_elements(const ConvProblem& problem, const Variant& variant) {
  const int64_t inputs = core::round_up(problem.group_inputs(), kTexelLanes);
  const FilterFormat largest{problem.has_whole_slices() ? problem.groups : 1, 2 * variant.lanes(),
                             inputs, inputs, variant.staged && suits_winograd(problem) ? 4 : 0};
  return largest.elements(problem);
}

std::vector<float> pack_filter(const float* weights, const Conv& conv, const FilterFormat& format) {
  std::vector<float> packed(format.elements(conv.problem));
  const int64_t per_tap = elements_per_tap(conv.problem, format);
  const int64_t points = format.side == 0 ? 0 : (format.side + 2) * (format.side + 2);
  const auto taps = std::span(packed).subspan(points * per_tap, conv.problem.taps() * per_tap);
  pack_taps(weights, conv, format, taps.data());
  if (format.side != 0) {
    pack_transform(weights, conv, format, packed);
    const auto least = taps.end() + core::round_up(format.inputs, format.block);
    find_input_gains(taps, format.block, std::span(taps.end(), format.inputs),
                     std::span(least, format.inputs));
  }
  return packed;
}

int64_t term_pitch(int64_t channels) {
  return core::round_up(channels, kLargestBlock) + kWideSizes.lanes;
}

std::vector<float> pack_terms(std::span<const std::span<const float>> terms, double epsilon,
                              int64_t channels) {
  using enum ChannelTerms::Term;
  const int64_t pitch = term_pitch(channels);
  std::vector<float> packed(3 * pitch);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const auto term = [&](ChannelTerms::Term which, double absent) -> double {
      return terms[which].empty() ? absent : terms[which][channel % terms[which].size()];
    };
    const double scale = term(kNormWeight, 1) / std::sqrt(term(kVariance, 1) + epsilon);
    packed[channel] = static_cast<float>(scale);
    packed[pitch + channel] =
        static_cast<float>((term(kBias, 0) - term(kMean, 0)) * scale + term(kNormBias, 0));
    packed[2 * pitch + channel] = static_cast<float>(term(kSlopes, 0));
  }
  return packed;
}

}  // namespace torch_accel::texture
