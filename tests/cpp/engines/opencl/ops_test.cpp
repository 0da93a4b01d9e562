// What the opencl engine decides without a device.

#include <gtest/gtest.h>

#include "engines/opencl/costs.h"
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

TEST(Costs, AnOpFollowsItsDataUnlessItIsWorthTheCopy) {
  // A card behind a bus: launches of 10 us, and 8 GB/s to reach its 200 GB/s and 2 TMAC/s.
  const graph::Rates device{{{30e-6, 10e-6, 0, 5e-13, 5e-12, 1.25e-10}}};
  const graph::Rates aten{{{0, 2e-6, 0, 2e-11, 1e-10, 0}}};
  const auto goes = [&](double bytes, double multiply_adds, double on_host, double on_device) {
    return is_faster_on_device({{{0, 1, 0, multiply_adds, bytes, 0}}, on_host, on_device}, device,
                               aten);
  };
  EXPECT_FALSE(goes(1e3, 0, 1e3, 0));
  EXPECT_TRUE(goes(1e3, 0, 0, 1e3));
  EXPECT_TRUE(goes(3e6, 1e8, 2e6, 0));
  // A few elements of a large storage that only the host has.
  EXPECT_FALSE(goes(1e3, 0, 1e9, 1e3));
}

}  // namespace
}  // namespace torch_accel::opencl::ops
