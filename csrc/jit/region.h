#pragma once

#include <optional>

#include "jit/node_kinds.h"

namespace torch_accel::jit {

// A run of nodes in one block, from an anchor to the last op that can be traced with it. It is
// found without types or shapes, since the profiled call may not have taken the usual branches.
// Attribute writes between its nodes are in neither list; they end up after the group.
struct Region {
  std::vector<Node*> body;
  // Attribute reads and whatever else needs nothing from the body. They move before it, also out
  // of its branches, and their results become its inputs.
  std::vector<Node*> before;
};

// The region that starts at `first`, if one does. It leaves the graph unchanged.
std::optional<Region> find_region(Node* first);

}  // namespace torch_accel::jit
