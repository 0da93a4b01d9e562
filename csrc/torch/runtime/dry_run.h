#pragma once

#include "core/counters.h"

namespace torch_accel::aten {

// While it lives, this thread's calls are not the program's own: they count in no `stats()` and
// report no fallback.
class Rehearsal {
 public:
  Rehearsal();
  ~Rehearsal();
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;

  static Rehearsal* current();

  core::OwnCounters counters;
  bool hurries = false;       // Whether contests are driven to their end.
  bool is_unsettled = false;  // Set by a call whose plan may still change.

 private:
  Rehearsal* outer_;
};

}  // namespace torch_accel::aten
