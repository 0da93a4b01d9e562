#pragma once

#include "engines/texture/program.h"
#include "engines/texture/variant.h"

namespace torch_accel::texture {

// Each has the file and the kernel of its name.
enum class ConvKernel : uint8_t {
  kStagedConv,
  kStagedDepthwise,
  kBlockedConv,
  kBlockedDepthwise,
  kGatheringConv,
};

// One way to compute a conv.
struct ConvChoice {
  ConvKernel kernel = ConvKernel::kGatheringConv;
  opencl::Grid grid{};
  arguments::ConvTile tile{};  // In the CPU family.
  opencl::Triple block{};      // In the GPU family: columns, rows and slices.
  double estimate = 0;         // In the CPU family: roughly its cycles.
  bool is_tuned = false;

  [[nodiscard]] const char* kernel_name() const;
  // Unique among the choices for one problem.
  [[nodiscard]] std::string text() const;
};

struct ConvSetting {
  const Variant& variant;
  const opencl::DeviceInfo& device;
  bool reads_image;
};

// The ways that are worth timing, the default first.
std::vector<ConvChoice> conv_choices(const ConvProblem& problem, const ConvSetting& setting);
// Those of each family. There may be none.
std::vector<ConvChoice> staged_choices(const ConvProblem& problem, const ConvSetting& setting);
std::vector<ConvChoice> blocked_choices(const ConvProblem& problem, const ConvSetting& setting);

bool reads_filter_as_texels(const ConvProblem& problem, const Variant& variant);

// With a work item for each run of texels; see `own_run` in texels.cl.
opencl::Grid grid_of_runs(const Axes& shape, const Variant& variant);

}  // namespace torch_accel::texture
