#include "engines/texture/tuner.h"

#include <gtest/gtest.h>

#include "support/sandbox.h"

namespace torch_accel::texture {
namespace {

class Tuning : public ::testing::Test {
 protected:
  Tuning() {
    for (int rows = 0; rows < 7; ++rows) {
      task.choices.push_back({.kernel = ConvKernel::kStagedConv, .tile = {rows, 1, 1, 1}});
    }
  }

  // Each choice's first round is slow, as if it built a kernel.
  int tuned_choice(std::vector<double> seconds) {
    std::vector<bool> is_built(seconds.size());
    Tuner tuner;
    do {
      const int choice = tuner.choice_for(task).tile.rows;
      tuner.record(task, is_built[choice] ? seconds[choice] : 100);
      is_built[choice] = true;
      tuner.end_round();
    } while (tuner.rounds_left(false) > 0);
    tuner.save(cache);
    return task.best_known(cache).tile.rows;
  }

  testing::TemporaryFolder folder;
  core::DiskCache cache{folder.path()};
  Task task{"conv", "key", {}, 1};
};

TEST_F(Tuning, FindsTheFastestChoice) { EXPECT_EQ(tuned_choice({5, 4, 6, 3, 4, 2, 9}), 5); }

TEST_F(Tuning, KeepsTheDefaultWithinNoise) { EXPECT_EQ(tuned_choice({5, 4.9, 6, 7, 8, 9, 9}), 0); }

TEST_F(Tuning, IgnoresAChoiceThatNoLongerExists) {
  cache.store(task.key, "winograd 9x9");
  EXPECT_FALSE(task.best_known(cache).is_tuned);
}

}  // namespace
}  // namespace torch_accel::texture
