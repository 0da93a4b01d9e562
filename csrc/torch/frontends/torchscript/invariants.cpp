#include "torch/frontends/torchscript/invariants.h"

#include "torch/frontends/torchscript/group.h"

namespace torch_accel::torchscript {

namespace prim = c10::prim;

void InvariantAnalysis::note_writes(const Block* block) {
  for (const Node* node : block->nodes()) {
    if (node->kind() == prim::SetAttr) written_attributes_.insert(node->s(c10::attr::name));
    for (const Block* inner : node->blocks()) note_writes(inner);
  }
}

bool InvariantAnalysis::holds(const Value* value) const {
  if (!holds_numbers(*value->type())) return true;
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  const bool is_invariant = comes_from_invariants(value);
  return known_[value] = is_invariant;
}

bool InvariantAnalysis::comes_from_invariants(const Value* value) const {
  const Node* node = value->node();
  if (is_literal(node) || node->kind() == group_symbol()) return true;
  if (node->kind() == prim::GetAttr) return !written_attributes_.contains(node->s(c10::attr::name));
  if (node->kind() == prim::If) {
    return std::ranges::all_of(node->blocks(), [&](const Block* block) {
      return holds(block->outputs()[value->offset()]);
    });
  }
  return is_query(node) &&
         std::ranges::all_of(node->inputs(), [&](const Value* v) { return holds(v); });
}

}  // namespace torch_accel::torchscript
