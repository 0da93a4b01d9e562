#include "engines/texture/weights.h"

#include <algorithm>

#include "core/arithmetic.h"

namespace torch_accel::texture {
namespace {

constexpr int64_t kLargestBlock = kWideSizes.lanes * 2;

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

}  // namespace

int64_t FilterFormat::elements(const ConvProblem& problem) const {
  return runs * core::round_up(problem.output[kChannel] / runs, block) * inputs * problem.taps();
}

FilterFormat filter_format(const ConvProblem& problem, const ConvChoice& choice,
                           const Variant& variant) {
  const int64_t inputs = problem.group_inputs();
  if (choice.kernel == ConvKernel::kBlockedConv) {
    const int64_t padded = core::round_up(inputs, kTexelLanes);
    return {1, kTexelLanes, padded, padded};
  }
  if (choice.tile.blocks == 0) return {1, variant.lanes(), inputs, inputs};
  return {problem.is_depthwise() ? 1 : problem.groups, variant.staged->block(), inputs,
          choice.tile.chunk};
}

int64_t most_packed_elements(const ConvProblem& problem, const Variant& variant) {
  const int64_t inputs = core::round_up(problem.group_inputs(), kTexelLanes);
  const FilterFormat largest{problem.has_whole_slices() ? problem.groups : 1, 2 * variant.lanes(),
                             inputs, inputs};
  return largest.elements(problem);
}

std::vector<float> pack_filter(const float* weights, const Conv& conv, const FilterFormat& format) {
  std::vector<float> packed(format.elements(conv.problem));
  pack_taps(weights, conv, format, packed.data());
  return packed;
}

}  // namespace torch_accel::texture
