#pragma once

#include "torch/frontends/torchscript/invariants.h"

namespace torch_accel::torchscript {

// A run of nodes in one block, that can be traced together and holds an anchor. It is
// found without types or shapes, since the profiled call may not have taken the usual branches.
struct Region {
  std::vector<Node*> body;  // With its attribute writes, which nothing in it depends on.
  // Attribute reads and whatever else needs nothing from the body. They move before it, also out
  // of its branches, and their results become its inputs.
  std::vector<Node*> before;
  Node* end = nullptr;  // Where the search stopped.
};

// The region that starts at `first`. If its body is empty, none starts before its end. The graph is
// left unchanged.
Region find_region(Node* first, const InvariantAnalysis& invariants);

}  // namespace torch_accel::torchscript
