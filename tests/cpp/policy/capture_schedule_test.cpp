#include "policy/capture_schedule.h"

#include <gtest/gtest.h>

#include <thread>

namespace torch_accel::policy {
namespace {

int misses_until_due(CaptureSchedule& schedule) {
  int count = 1;
  while (!schedule.note_misses(1, false)) ++count;
  return count;
}

TEST(CaptureSchedule, AttemptsThatDoNotPayComeEverMoreRarely) {
  CaptureSchedule schedule;
  for (const int wait : {3, 5, 9, 17}) {
    EXPECT_EQ(misses_until_due(schedule), wait);
    schedule.note_attempt(0, false);
  }
  for (int hits = 1; hits <= 64; ++hits) schedule.note_hit(hits);
  EXPECT_EQ(misses_until_due(schedule), 3);
  schedule.note_attempt(0, true);
  EXPECT_EQ(misses_until_due(schedule), 17);
}

// How many of the calls miss until an attempt is due, if one in `period` does. Zero if none is.
int rare_misses_until_due(int period, std::chrono::milliseconds pause) {
  CaptureSchedule schedule;
  schedule.note_attempt(0, false);
  for (int misses = 1, hits = 0; misses <= 10; ++misses) {
    if (schedule.note_misses(1, false)) return misses;
    if (pause.count() > 0) std::this_thread::sleep_for(pause);
    for (int call = 1; call < period; ++call) schedule.note_hit(++hits);
  }
  return 0;
}

TEST(CaptureSchedule, ARareWayThroughTheCodeIsCapturedOnlyInALoop) {
  EXPECT_EQ(rare_misses_until_due(33, {}), 3);
  EXPECT_EQ(rare_misses_until_due(33, std::chrono::milliseconds(2)), 0);
  EXPECT_EQ(rare_misses_until_due(2000, {}), 0);
}

TEST(Ration, AttemptsGetAnAdvanceAndThenAShareOfTheTime) {
  Ration ration(1, 0.25);
  double spent = 0;
  for (int step = 0; step < 800; ++step) {
    const double now = 1000 + 0.125 * step;
    if (!ration.allows(now)) continue;
    ration.spend(0.125, now + 0.125);
    spent += 0.125;
  }
  EXPECT_NEAR(spent, 1 + 25, 0.25);
}

TEST(CaptureSchedule, ALongAttemptIsNotRepeatedOnAPacedStream) {
  CaptureSchedule schedule;
  schedule.note_attempt(0.1, true);
  for (int call = 0; call < 60; ++call) {
    ASSERT_FALSE(schedule.note_misses(1, false));
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  EXPECT_LE(misses_until_due(schedule), 18);
}

}  // namespace
}  // namespace torch_accel::policy
