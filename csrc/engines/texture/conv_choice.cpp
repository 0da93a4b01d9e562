#include "engines/texture/conv_choice.h"

#include "core/arithmetic.h"
#include "core/text.h"

namespace torch_accel::texture {
namespace {

bool must_gather(const ConvProblem& problem) {
  return !problem.is_depthwise() && !problem.has_whole_slices();
}

}  // namespace

const char* ConvChoice::kernel_name() const {
  constexpr std::array kNames{"staged_conv", "staged_depthwise", "blocked_conv",
                              "blocked_depthwise", "gathering_conv"};
  return kNames.at(static_cast<size_t>(kernel));
}

std::string ConvChoice::text() const {
  if (kernel == ConvKernel::kGatheringConv) return kernel_name();
  if (block[0] == 0) {
    return core::concat(kernel_name(), ", ", tile.rows, "x", tile.columns, " pixels by ",
                        tile.blocks, " blocks");
  }
  return core::concat(kernel_name(), " ", core::join(block, "x"), ", groups of ",
                      core::join(grid.group, "x"));
}

std::vector<ConvChoice> conv_choices(const ConvProblem& problem, const ConvSetting& setting) {
  if (!must_gather(problem)) {
    auto choices = (setting.variant.staged ? staged_choices : blocked_choices)(problem, setting);
    if (!choices.empty()) return choices;
  }
  return {{ConvKernel::kGatheringConv, grid_of_runs(problem.output, setting.variant)}};
}

bool reads_filter_as_texels(const ConvProblem& problem, const Variant& variant) {
  return !variant.staged && !must_gather(problem);
}

opencl::Grid grid_of_runs(const Axes& shape, const Variant& variant) {
  constexpr int64_t kGpuGroup = 64;
  const int64_t runs = shape[kBatch] * core::ceil_div(slices_of(shape), variant.run_slices()) *
                       shape[kRow] * core::ceil_div(shape[kColumn], variant.run_columns());
  return {{runs, 1, 1}, {variant.staged ? 1 : kGpuGroup, 1, 1}};
}

}  // namespace torch_accel::texture
