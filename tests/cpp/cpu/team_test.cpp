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

}  // namespace
}  // namespace torch_accel::cpu
