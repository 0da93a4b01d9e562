#pragma once

#include <unordered_map>
#include <unordered_set>

#include "torch/frontends/torchscript/node_kinds.h"

namespace torch_accel::torchscript {

// Tells the numbers that stay the same while shapes do (constants, sizes, attributes that the
// graph never writes) from those that may not (arguments, counters, loop indices).
class InvariantAnalysis {
 public:
  explicit InvariantAnalysis(const torch::jit::Graph& graph) { note_writes(graph.block()); }

  // True for a value that holds no number.
  [[nodiscard]] bool holds(const Value* value) const;

 private:
  void note_writes(const Block* block);
  [[nodiscard]] bool comes_from_invariants(const Value* value) const;

  std::unordered_set<std::string> written_attributes_;
  mutable std::unordered_map<const Value*, bool> known_;
};

}  // namespace torch_accel::torchscript
