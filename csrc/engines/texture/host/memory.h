#pragma once

#include "engines/texture/arenas.h"
#include "engines/texture/host/passes.h"

namespace torch_accel::texture::host {

// An image that lies `offset` floats into a slot's memory. Without a slot it is a constant.
struct Access {
  SlotId slot = kNoSlot;
  int64_t offset = 0;
  Image image;
  float constant = 0;
};

struct PlacedPass {
  Pass pass;
  std::array<std::optional<Access>, kRoleCount> accesses;
};

struct Memory {
  std::vector<PlacedPass> passes;
  std::vector<Tenant> tenants;  // The slots that need memory of their own,
  Arenas arenas;                // all in one arena.
};

// Where it can, a slot lies within another one. That drops the copies of a join, lets convs read
// and write tensors as they lie, and has a residual sum overwrite its operand.
Memory place_slots(const Program& program, std::vector<Pass> passes, const Machine& machine);

}  // namespace torch_accel::texture::host
