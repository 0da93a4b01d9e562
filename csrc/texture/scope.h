#pragma once

#include <cstdint>
#include <string_view>

#include "graph/ir.h"
#include "texture/kernels/arguments.h"

namespace torch_accel::texture {

constexpr int64_t kTexelLanes = 4;
constexpr int64_t kTexelBytes = kTexelLanes * sizeof(float);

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
Extent extent_of(const graph::Shape& shape, Scope scope);
int64_t texel_count(const graph::Shape& shape);

// The squarest fold that fits `limit`, or a buffer if none does.
Scope choose_scope(const graph::Shape& shape, Extent limit);

arguments::Texels addressing(const graph::Shape& shape, Scope scope);

}  // namespace torch_accel::texture
