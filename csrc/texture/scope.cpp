#include "texture/scope.h"

#include <array>
#include <cstdlib>
#include <limits>

#include "core/arithmetic.h"

namespace torch_accel::texture {
namespace {

int64_t slices_of(const graph::Shape& shape) { return core::ceil_div(shape[1], kTexelLanes); }

}  // namespace

std::string_view scope_name(Scope scope) {
  constexpr std::array<std::string_view, 4> kNames{"global", "texture", "texture-nchw",
                                                   "texture-weight"};
  return kNames.at(static_cast<size_t>(scope));
}

int64_t texel_count(const graph::Shape& shape) {
  return shape[0] * slices_of(shape) * shape[2] * shape[3];
}

Extent extent_of(const graph::Shape& shape, Scope scope) {
  int64_t width = shape[3];
  if (scope == Scope::kTextureNchw || scope == Scope::kTextureWeight) width *= shape[2];
  if (scope == Scope::kTextureWeight) width *= slices_of(shape);
  return {width, texel_count(shape) / width};
}

Scope choose_scope(const graph::Shape& shape, Extent limit) {
  Scope best = Scope::kGlobal;
  int64_t least_difference = std::numeric_limits<int64_t>::max();
  for (const Scope scope : {Scope::kTexture, Scope::kTextureNchw, Scope::kTextureWeight}) {
    const auto [width, height] = extent_of(shape, scope);
    const int64_t difference = std::abs(width - height);
    if (width <= limit.width && height <= limit.height && difference < least_difference) {
      best = scope;
      least_difference = difference;
    }
  }
  return best;
}

arguments::Texels addressing(const graph::Shape& shape, Scope scope) {
  arguments::Texels texels{};
  texels.batch = static_cast<int>(shape[0]);
  texels.channels = static_cast<int>(shape[1]);
  texels.slices = static_cast<int>(slices_of(shape));
  texels.height = static_cast<int>(shape[2]);
  texels.width = static_cast<int>(shape[3]);
  texels.in_image = static_cast<int>(scope != Scope::kGlobal);
  switch (scope) {
    case Scope::kGlobal:
    case Scope::kTexture:
      texels.y_row = 1;
      texels.y_slice = texels.height;
      texels.y_batch = texels.slices * texels.height;
      break;
    case Scope::kTextureNchw:
      texels.x_row = texels.width;
      texels.y_slice = 1;
      texels.y_batch = texels.slices;
      break;
    case Scope::kTextureWeight:
      texels.x_row = texels.width;
      texels.x_slice = texels.height * texels.width;
      texels.y_batch = 1;
      break;
  }
  return texels;
}

}  // namespace torch_accel::texture
