// Blocks and work-groups of the GPU family.

#include <algorithm>

#include "core/arithmetic.h"
#include "engines/texture/conv_choice.h"

namespace torch_accel::texture {
namespace {

using core::ceil_div;
using opencl::Triple;

constexpr std::array<Triple, 6> kConvBlocks{
    {{2, 2, 2}, {4, 1, 2}, {4, 1, 1}, {2, 1, 2}, {2, 1, 1}, {1, 1, 1}}};
constexpr std::array<Triple, 3> kDepthwiseBlocks{{{2, 2, 1}, {4, 1, 1}, {1, 1, 1}}};
constexpr std::array<Triple, 7> kGroups{
    {{8, 2, 1}, {4, 4, 1}, {8, 4, 2}, {32, 1, 1}, {16, 4, 1}, {4, 4, 8}, {1, 1, 32}}};

// TFLite's rule for Adreno: the block shrinks while the layer has too few texels to fill the GPU.
Triple default_block(const ConvProblem& problem, const opencl::DeviceInfo& device) {
  const Axes& output = problem.output;
  if (output[kRow] * output[kColumn] == 1) return {1, 1, 1};
  const int64_t waves = texel_count(output) / (device.compute_units * device.traits.wave);
  const bool is_flat = output[kRow] == 1;
  if (waves < 6) return {1, 1, 1};
  if (problem.is_depthwise()) return is_flat ? Triple{4, 1, 1} : Triple{2, 2, 1};
  if (waves < 12) return {2, 1, 1};
  if (waves < 24) return {2, 1, 2};
  return is_flat ? Triple{4, 1, 2} : Triple{2, 2, 2};
}

template <size_t Count>
std::vector<Triple> starting_with(const Triple& first, const std::array<Triple, Count>& all) {
  std::vector<Triple> result{first};
  std::ranges::remove_copy(all, std::back_inserter(result), first);
  return result;
}

}  // namespace

std::vector<ConvChoice> blocked_choices(const ConvProblem& problem, const ConvSetting& setting) {
  const Axes& output = problem.output;
  const bool is_depthwise = problem.is_depthwise();
  const int64_t groups = is_depthwise ? 1 : problem.groups;
  const Triple usual = default_block(problem, setting.device);
  const auto blocks =
      is_depthwise ? starting_with(usual, kDepthwiseBlocks) : starting_with(usual, kConvBlocks);
  std::vector<ConvChoice> choices;
  for (const Triple& group : starting_with(setting.device.traits.work_group, kGroups)) {
    for (const Triple& block : blocks) {
      const Triple items{ceil_div(output[kColumn], block[0]),
                         output[kBatch] * ceil_div(output[kRow], block[1]),
                         groups * ceil_div(slices_of(output) / groups, block[2])};
      choices.push_back(
          {.kernel = is_depthwise ? ConvKernel::kBlockedDepthwise : ConvKernel::kBlockedConv,
           .grid = {items, group},
           .block = block});
    }
  }
  return choices;
}

}  // namespace torch_accel::texture
