#include "texture/scope.h"

#include <gtest/gtest.h>

#include <set>

namespace torch_accel::texture {
namespace {

const graph::Shape kShape{2, 10, 5, 7};  // Three slices.

TEST(Scope, FoldsHaveTvmsExtents) {
  EXPECT_EQ(extent_of(kShape, Scope::kTexture), (Extent{7, 30}));
  EXPECT_EQ(extent_of(kShape, Scope::kTextureNchw), (Extent{35, 6}));
  EXPECT_EQ(extent_of(kShape, Scope::kTextureWeight), (Extent{105, 2}));
}

TEST(Scope, TheLimitsDecideTheFold) {
  EXPECT_EQ(choose_scope(kShape, {200, 30}), Scope::kTexture);
  EXPECT_EQ(choose_scope(kShape, {200, 29}), Scope::kTextureNchw);
  EXPECT_EQ(choose_scope(kShape, {200, 5}), Scope::kTextureWeight);
  EXPECT_EQ(choose_scope(kShape, {104, 5}), Scope::kGlobal);
}

TEST(Scope, EveryFoldGivesEachTexelItsOwnPlaceInTheImage) {
  for (const Scope scope : {Scope::kTexture, Scope::kTextureNchw, Scope::kTextureWeight}) {
    const arguments::Texels at = addressing(kShape, scope);
    const Extent extent = extent_of(kShape, scope);
    std::set<std::pair<int, int>> places;
    for (int i = 0; i < texel_count(kShape); ++i) {
      const auto [n, slice, row, column] = std::array{i / 105, i / 35 % 3, i / 7 % 5, i % 7};
      const int x = slice * at.x_slice + row * at.x_row + column;
      const int y = n * at.y_batch + slice * at.y_slice + row * at.y_row;
      if (x < extent.width && y < extent.height) places.emplace(x, y);
    }
    EXPECT_EQ(places.size(), texel_count(kShape)) << scope_name(scope);
  }
}

}  // namespace
}  // namespace torch_accel::texture
