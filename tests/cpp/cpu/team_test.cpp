#include "cpu/team.h"

#include <atomic>
#include <chrono>

#include "support/vector_frame.h"

namespace torch_accel::cpu {
namespace {

TEST(Team, EveryShareOfAPhaseIsDoneOnceBeforeTheNextAlsoWhenAWorkerStalls) {
  constexpr int64_t kShares = 3;
  constexpr int64_t kPhases = 200;
  const graph::Graph empty;
  testing::VectorFrame threads(empty);
  std::atomic<int64_t> done{0};
  std::atomic<int64_t> out_of_turn{0};
  bool ended_alone = false;
  run_phases(threads, kShares, kPhases, [&](int64_t phase, int64_t begin, int64_t end) {
    if (begin == 1) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    out_of_turn += static_cast<int64_t>(done.fetch_add(end - begin) / kShares != phase);
    if (begin == 0) ended_alone = end == kShares;
  });
  EXPECT_EQ(done, kShares * kPhases);
  EXPECT_EQ(out_of_turn, 0);
  EXPECT_TRUE(ended_alone);
}

TEST(Team, EveryItemIsDoneOnceBeforeTheNextPhaseAndOthersTakeOverFromASlowWorker) {
  const std::vector<int64_t> counts{1, 40, 0, 2, 7, 40};
  const graph::Graph empty;
  for (const bool works_alone : {false, true}) {
    testing::VectorFrame threads(empty);
    threads.works_alone = works_alone;
    std::vector<std::vector<int>> done;
    done.reserve(counts.size());
    for (const int64_t count : counts) done.emplace_back(count);
    std::atomic<int64_t> all{0};
    std::atomic<int64_t> out_of_turn{0};
    int64_t by_the_slow_one = 0;
    run_items(threads, 3, counts, [&](int64_t phase, int64_t item, int64_t worker) {
      const int64_t before = std::reduce(counts.begin(), counts.begin() + phase);
      out_of_turn += static_cast<int64_t>(all < before);
      // It holds its item until the others have done the rest of the phase.
      while (worker == 1 && all < before + counts[phase] - 1) std::this_thread::yield();
      if (worker == 1) ++by_the_slow_one;
      ++done[phase][item];
      ++all;
    });
    for (const auto& phase : done) EXPECT_EQ(phase, std::vector<int>(phase.size(), 1));
    EXPECT_EQ(out_of_turn, 0);
    EXPECT_LT(by_the_slow_one, std::ssize(counts));
  }
}

}  // namespace
}  // namespace torch_accel::cpu
