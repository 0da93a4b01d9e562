#include "graph/schedule.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace torch_accel::graph {
namespace {

bool conflict(const std::vector<MemoryUse>& first, const std::vector<MemoryUse>& second) {
  return std::ranges::any_of(first, [&](const MemoryUse& a) {
    return std::ranges::any_of(second, [&](const MemoryUse& b) {
      return a.memory == b.memory && (a.writes || b.writes) && a.begin < b.end && b.begin < a.end;
    });
  });
}

TEST(Schedule, ExactlyTheConflictingTasksAreOrdered) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  std::vector<std::vector<MemoryUse>> tasks(60);
  for (auto& task : tasks) {
    for (const bool writes : {false, false, true}) {
      const int64_t begin = below(40);
      task.push_back({below(2), writes, begin, begin + 1 + below(6)});
    }
  }
  const Dependencies after = dependencies_of(tasks);
  std::vector follows(tasks.size(), std::vector<bool>(tasks.size()));
  for (size_t task = 0; task < tasks.size(); ++task) {
    for (const size_t earlier : after[task]) {
      EXPECT_TRUE(conflict(tasks[task], tasks[earlier]));
      follows[task][earlier] = true;
      for (size_t i = 0; i < earlier; ++i)
        follows[task][i] = follows[task][i] || follows[earlier][i];
    }
    for (size_t earlier = 0; earlier < task; ++earlier) {
      EXPECT_TRUE(follows[task][earlier] || !conflict(tasks[task], tasks[earlier]));
    }
  }
}

TEST(Schedule, ATaskJoinsAnEarlierWaveWithinReach) {
  const Dependencies after{{}, {0}, {1}, {2}, {0}, {3, 4}};
  EXPECT_EQ(waves_of(after, 9), (std::vector<int64_t>{0, 1, 2, 3, 1, 4}));
  EXPECT_EQ(waves_of(after, 1), (std::vector<int64_t>{0, 1, 2, 3, 2, 4}));
}

TEST(Schedule, AnUrgentTaskWaitsOnlyForItsOperands) {
  EXPECT_EQ(urgent_first({{}, {}, {}, {1}}, {false, false, false, true}),
            (std::vector<size_t>{0, 1, 3, 2}));
}

}  // namespace
}  // namespace torch_accel::graph
