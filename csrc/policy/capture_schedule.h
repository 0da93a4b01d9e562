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
  void postpone() { misses_ = rare_misses_ = 0; }

  // Whether a due attempt can be left to a later call. A stream's first calls alone may be late.
  [[nodiscard]] bool can_wait() const { return calls_ < kEarlyCalls; }
  [[nodiscard]] bool has_attempted() const { return seconds_.has_value(); }

 private:
  static constexpr double kFirstPatience = 2;
  static constexpr int64_t kEarlyCalls = 16;

  [[nodiscard]] bool waits_for_a_stream();

  int64_t calls_ = 0;
  double misses_ = 0;
  double rare_misses_ = 0;  // The same, but hits wear them off more slowly.
  bool is_a_loop_ = false;  // Whether a hit has followed the last miss without a sleep.
  double patience_ = kFirstPatience;
  std::optional<double> seconds_;  // Of the last attempt.
  std::optional<Pacing> pacing_;
  std::optional<Pacing> since_miss_;
};

// Spreads the rehearsals of a process over its time, so that no call stalls for all of them.
class Ration {
 public:
  Ration() = default;
  Ration(double advance_seconds, double share)
      : advance_(advance_seconds), share_(share), balance_(advance_seconds) {}

  // `now` is in seconds.
  [[nodiscard]] bool allows(double now) const { return balance_at(now) > 0; }
  // On an attempt that has just ended.
  void spend(double seconds, double now);

 private:
  [[nodiscard]] double balance_at(double now) const;

  double advance_ = 0.03;  // No more is ever saved up.
  double share_ = 0.25;
  double balance_ = advance_;
  double time_ = 0;  // Of the balance.
};

}  // namespace torch_accel::policy
