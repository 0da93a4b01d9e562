#pragma once

#include <utility>

#include "core/counters.h"

namespace torch_accel::runtime {

// While it lives, this thread's calls are not the program's own: they count in no `stats()` and
// report no fallback.
class DryRun {
 public:
  DryRun() : outer_(std::exchange(innermost, this)) {}
  ~DryRun() { innermost = outer_; }
  DryRun(const DryRun&) = delete;
  DryRun& operator=(const DryRun&) = delete;

  static DryRun* current() { return innermost; }

  core::OwnCounters counters;
  bool hurries = false;       // Whether autotuners are driven to their end.
  bool is_unsettled = false;  // Set by a call whose plan may still change.

 private:
  static inline thread_local DryRun* innermost = nullptr;
  DryRun* outer_;
};

}  // namespace torch_accel::runtime
