// What the opencl engine decides without a device.

#include <gtest/gtest.h>

#include "engines/opencl/walk.h"

namespace torch_accel::opencl::ops {
namespace {

Array floats(Shape sizes, Shape strides, int64_t offset = 0) {
  return {Type::kFloat, std::move(sizes), std::move(strides), offset};
}

Shape loop_sizes(const Array& result, const Array& input) {
  Shape sizes;
  for (const Loop& loop : simplified(loops_over(result.sizes, std::array{&result, &input}), 0)) {
    sizes.push_back(loop.size);
  }
  return sizes;
}

TEST(Walk, MergesTheAxesThatAllOperandsHaveSideBySide) {
  const Array channels_last = floats({2, 3, 4, 5}, {60, 1, 15, 3});
  EXPECT_EQ(loop_sizes(channels_last, channels_last), Shape({120}));
  EXPECT_EQ(loop_sizes(channels_last, floats({3, 1, 1}, {1, 1, 1})), Shape({3, 40}));
  EXPECT_EQ(loop_sizes(channels_last, floats({2, 3, 4, 5}, {60, 20, 5, 1})), Shape({3, 20, 2}));
  EXPECT_THROW(loop_sizes(channels_last, floats({4}, {1})), Unable);
}

TEST(Walk, RefusesWhatAnIntCannotCount) {
  EXPECT_THROW(walk_of(std::array{Loop{1 << 16}, Loop{1 << 15}}, 8), Unable);
  EXPECT_EQ(walk_of(std::array{Loop{17}, Loop{5}}, 8).steps, 15);
}

TEST(Array, KnowsWhenWritesWouldCollide) {
  EXPECT_TRUE(floats({3, 4}, {1, 6}).is_spread());
  EXPECT_FALSE(floats({3, 4}, {1, 2}).is_spread());
  EXPECT_FALSE(floats({3, 4}, {0, 1}).is_spread());
  const Array row = floats({4}, {1}, 4);
  EXPECT_TRUE(row.may_replace(row));
  EXPECT_TRUE(row.may_replace(floats({4}, {1}, 0)));
  EXPECT_FALSE(row.may_replace(floats({4}, {1}, 1)));
}

}  // namespace
}  // namespace torch_accel::opencl::ops
