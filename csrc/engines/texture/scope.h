#pragma once

#include <string_view>

#include "engines/texture/program.h"
#include "engines/texture/variant.h"

namespace torch_accel::texture {

// Where an [N, C, H, W] value lives as [N, C/4, H, W, 4]. The image scopes are TVM's three folds,
// which differ in the axes that become image rows.
enum class Scope : uint8_t {
  kGlobal,         // A buffer.
  kTexture,        // 123|4|5
  kTextureNchw,    // 12|34|5
  kTextureWeight,  // 1|234|5
};

struct Extent {
  int64_t width = 0;  // In texels.
  int64_t height = 0;
  bool operator==(const Extent&) const = default;
};

std::string_view scope_name(Scope scope);

// In an image that is wider than a fold, 2^slice_shift slices can lie side by side.
Extent extent_of(const Axes& shape, Scope scope, int slice_shift = 0);
// How many shifts, from zero on, give different extents.
int slice_shifts(const Axes& shape);

// The most bytes in one buffer or image that the kernels can use.
int64_t largest_allocation(const opencl::DeviceInfo& device);
bool can_make(const opencl::ImageFormat& image, const opencl::DeviceInfo& device);

// A scope for each slot: the first fold that fits the device, if its kernels can use an image.
// A value that is too tall for the first fold may have its slices side by side in it.
std::vector<Scope> plan_scopes(const Program& program, const Variant& variant,
                               const opencl::DeviceInfo& device);

// How a slot lies in its image or buffer.
struct Placing {
  Scope scope = Scope::kGlobal;
  int slice_shift = 0;
  int64_t offset_bytes = 0;  // In a buffer.
};

arguments::Texels addressing(const View& view, const Axes& slot_shape, const Placing& placing,
                             const Variant& variant);

}  // namespace torch_accel::texture
