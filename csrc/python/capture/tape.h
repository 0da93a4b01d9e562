#pragma once

#include "python/capture/script.h"
#include "torch/runtime/guarded_call.h"

namespace torch_accel::capture {

// The PyTorch calls of a rehearsal, and their plans. All captures that make the same calls share
// it.
class Tape {
 public:
  struct Step {
    py::object function;       // None makes a tuple.
    std::vector<int> sources;  // The slots of its arguments.
    py::object keywords;       // The names of the last of them, or None.
    int target;                // The slot that it fills,
    bool is_check;             // or whose value it must give.
  };
  struct Program {
    py::tuple start;  // The constants in their slots.
    std::vector<int> inputs;
    std::vector<Step> steps;
    std::vector<int> results;
  };

  Tape(std::string name, const std::vector<int>& anchors, bool repeats_blocks, Program program);

  [[nodiscard]] const runtime::GuardedCall& call() const { return call_; }

 private:
  runtime::GuardedCall call_;
};

void bind_tapes(py::module_& module);

}  // namespace torch_accel::capture
