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

TEST(CaptureSchedule, ARareWayThroughTheCodeIsNotCaptured) {
  CaptureSchedule schedule;
  for (int call = 1; call < 1000; ++call) {
    if (call % 10 != 0) {
      schedule.note_hit(call);
    } else {
      ASSERT_FALSE(schedule.note_misses(1, false));
    }
  }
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
