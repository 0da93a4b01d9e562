#include "core/lru_cache.h"

#include <gtest/gtest.h>

namespace torch_accel::core {
namespace {

TEST(LruCache, DropsTheLeastRecentlyUsed) {
  LruCache<int> cache(2);
  cache.insert({1}, std::make_shared<int>(1));
  cache.insert({2}, std::make_shared<int>(2));
  cache.find({1});
  cache.insert({3}, std::make_shared<int>(3));
  EXPECT_NE(cache.find({1}), nullptr);
  EXPECT_EQ(cache.find({2}), nullptr);
}

TEST(LruCache, KeepsTheFirstOfTwoInsertions) {
  LruCache<int> cache(2);
  cache.insert({1}, std::make_shared<int>(1));
  EXPECT_EQ(*cache.insert({1}, std::make_shared<int>(2)), 1);
}

TEST(LruCache, KeepsOneEntryThatIsOverBudget) {
  LruCache<int> cache(10);
  cache.insert({1}, std::make_shared<int>(1), 5);
  cache.insert({2}, std::make_shared<int>(2), 50);
  EXPECT_EQ(cache.find({1}), nullptr);
  EXPECT_NE(cache.find({2}), nullptr);
}

}  // namespace
}  // namespace torch_accel::core
