#pragma once

#include "engines/texture/program.h"
#include "engines/texture/variant.h"

namespace torch_accel::texture {

// Each has the file and the kernel of its name.
enum class ConvKernel : uint8_t {
  kStagedConv,
  kStagedDepthwise,
  kStagedExpansion,
  kWinograd,
  kBlockedConv,
  kBlockedDepthwise,
  kGatheringConv,
};

// Winograd's kernel takes the channels of either side in bundles of this many.
constexpr int64_t kWinogradBundle = 64;
constexpr int64_t kMostWinogradTiles = 32;
// Its 4x4 tiles use the points 0, infinity, and plus and minus these two. With the usual 1 and 2
// they would lose about four times as much to rounding.
inline constexpr std::array<double, 2> kWinogradPoints{0.625, 1.5};

// One way to compute a conv.
struct ConvChoice {
  ConvKernel kernel = ConvKernel::kGatheringConv;
  opencl::Grid grid{};
  arguments::ConvTile tile{};  // In the CPU family.
  int64_t side = 0;            // Of Winograd's tiles.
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

// The ways that are worth timing, the default first. Then comes one for each other program.
std::vector<ConvChoice> conv_choices(const ConvProblem& problem, const ConvSetting& setting);
// Those of each family. There may be none.
std::vector<ConvChoice> staged_choices(const ConvProblem& problem, const ConvSetting& setting);
std::vector<ConvChoice> blocked_choices(const ConvProblem& problem, const ConvSetting& setting);

bool suits_winograd(const ConvProblem& problem);
bool reads_filter_as_texels(const ConvProblem& problem, const Variant& variant);

// With a work item for each run of texels; see `own_run` in texels.cl.
opencl::Grid grid_of_runs(const Axes& shape, const Variant& variant);

}  // namespace torch_accel::texture
