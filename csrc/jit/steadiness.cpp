#include "jit/steadiness.h"

#include "jit/group.h"

namespace torch_accel::jit {

namespace prim = c10::prim;

void Steadiness::note_writes(const Block* block) {
  for (const Node* node : block->nodes()) {
    if (node->kind() == prim::SetAttr) written_attributes_.insert(node->s(c10::attr::name));
    for (const Block* inner : node->blocks()) note_writes(inner);
  }
}

bool Steadiness::holds(const Value* value) const {
  if (!holds_numbers(*value->type())) return true;
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  const bool steady = comes_from_steady(value);
  return known_[value] = steady;
}

bool Steadiness::comes_from_steady(const Value* value) const {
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

}  // namespace torch_accel::jit
