#pragma once

#include "engines/texture/host/task.h"
#include "engines/texture/host/tiling.h"

namespace torch_accel::texture::host {

// What the threads do between two barriers: one command, with those that were fused into it.
struct Pass {
  Commands commands{};
  // By role. A conversion's floats are the slot of its command, in the form that it gives.
  std::array<std::optional<View>, kRoleCount> views{};
  Tiling tiling{};  // Of a depthwise conv.
  std::optional<WinogradTiling> winograd{};

  [[nodiscard]] const Command& main() const { return *commands[kMain]; }
  [[nodiscard]] const ConvProblem* conv() const {
    const auto* work = std::get_if<Conv>(&main().work);
    return work == nullptr ? nullptr : &work->problem;
  }
};

// The view is all of its slot.
inline bool is_whole(const View& view, const Program& program) {
  return view.slot != kNoSlot &&
         view == view_of(view.slot, program.slots[view.slot].shape, program.slots[view.slot].shape);
}

// Fuses the blocks of mobile nets. The program may get more slots, and the passes refer to it.
std::vector<Pass> passes_of(Program& program, const Machine& machine);

}  // namespace torch_accel::texture::host
