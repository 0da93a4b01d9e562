#pragma once

#include <optional>

#include "policy/pacing.h"

namespace torch_accel::policy {

// When to try to capture a module. That costs as much as dozens of calls gain, so each attempt that
// has not paid makes the next one wait twice as long.
class CaptureSchedule {
 public:
  // Calls that no capture fits. Returns whether to make an attempt.
  bool note_misses(int count, bool hurries);
  // The `count`th call that one capture has served.
  void note_hit(int64_t count);
  void note_attempt(double seconds, bool was_refused);
  // What a due attempt would find is already known.
  void postpone() { misses_ = 0; }

  [[nodiscard]] bool has_attempted() const { return seconds_.has_value(); }

 private:
  static constexpr double kFirstPatience = 2;

  [[nodiscard]] bool waits_for_a_stream();

  int64_t calls_ = 0;
  double misses_ = 0;
  double patience_ = kFirstPatience;
  std::optional<double> seconds_;  // Of the last attempt.
  std::optional<Pacing> pacing_;
};

}  // namespace torch_accel::policy
