#include "torch/frontends/torchscript/region.h"

#include <unordered_set>

namespace torch_accel::torchscript {
namespace {

namespace prim = c10::prim;

bool has_plain_types(const Node* node) {
  const auto is_plain = [](const Value* value) { return is_plain_type(*value->type()); };
  return std::ranges::all_of(node->inputs(), is_plain) &&
         std::ranges::all_of(node->outputs(), is_plain);
}

// Arithmetic that cannot fail. Outside the body, a call counter does not make each call a new plan.
bool is_counting(const Node* node) {
  namespace ops = c10::aten;
  constexpr std::array<c10::Symbol, 9> kKinds{ops::add, ops::sub, ops::mul, ops::eq, ops::ne,
                                              ops::lt,  ops::le,  ops::gt,  ops::ge};
  return std::ranges::find(kKinds, node->kind()) != kKinds.end() &&
         std::ranges::all_of(node->inputs(), [](const Value* v) {
           return v->type()->kind() == c10::TypeKind::IntType ||
                  v->type()->kind() == c10::TypeKind::FloatType;
         });
}

bool computes(const Node* node) {
  return computes_itself(node) || std::ranges::any_of(node->blocks(), [](const Block* block) {
           return std::any_of(block->nodes().begin(), block->nodes().end(), computes);
         });
}

// An error or a warning, or an op of a module's training branch, such as BatchNorm's count of
// batches.
bool is_unusual_path(const Node* node) {
  if (node->kind() == prim::RaiseException) return true;
  const Node* branch = node->owningBlock()->owningNode();
  if (!node->kind().is_aten() || branch->kind() != prim::If) return false;
  for (const Node* sibling : node->owningBlock()->nodes()) {
    if (sibling->kind() == prim::RaiseException || sibling->kind() == c10::aten::warn) return true;
  }
  const Node* condition = branch->input()->node();
  return node->owningBlock() == branch->blocks()[0] && condition->kind() == prim::GetAttr &&
         condition->s(c10::attr::name) == "training";
}

// After an early exit, TorchScript carries values that must not be used, through branches and
// loops.
bool may_be_uninitialized(const Value* value) {
  const Node* node = value->node();
  return node->kind() == prim::Uninitialized || !node->blocks().empty() ||
         (node->kind() == prim::Param && node->owningBlock()->owningNode() != nullptr);
}

class Grower {
 public:
  explicit Grower(const InvariantAnalysis& invariants) : invariants_(invariants) {}

  // Adds the node to the region, or returns false if the region ends here.
  bool take(Node* node) {
    if (node->kind() == prim::SetAttr) {
      written_attributes_.insert(node->s(c10::attr::name));
      region_.body.push_back(node);
      return true;
    }
    if (is_independent(node)) {
      region_.before.push_back(node);
      return true;
    }
    if (!absorb(node)) return false;
    region_.body.push_back(node);
    if (computes(node)) kept_ = {region_.body.size(), region_.before.size()};
    has_anchor_ = has_anchor_ || !anchors_in(node).empty();
    return true;
  }

  // Without the nodes that follow the last computing one.
  Region finish(Node* end) && {
    if (!has_anchor_) return {{}, {}, end};
    region_.body.resize(kept_.body);
    region_.before.resize(kept_.before);
    return std::move(region_);
  }

 private:
  [[nodiscard]] bool reads_outside(const Node* node) const {
    return std::ranges::none_of(node->inputs(),
                                [&](const Value* v) { return inside_.contains(v); });
  }

  // Whether the node cannot fail and gives the same result before the region.
  [[nodiscard]] bool is_independent(const Node* node) const {
    if (node->kind() == prim::Constant || node->kind() == prim::Uninitialized) return true;
    if (!reads_outside(node)) return false;
    return is_counting(node) || (node->kind() == prim::GetAttr &&
                                 !written_attributes_.contains(node->s(c10::attr::name)));
  }

  // A number that changes would make each call a new plan.
  [[nodiscard]] bool are_invariant(c10::ArrayRef<const Value*> values) const {
    return std::ranges::all_of(
        values, [&](const Value* v) { return inside_.contains(v) || invariants_.holds(v); });
  }

  // Whether no tensor in the values can share memory with one from outside.
  [[nodiscard]] bool are_private(c10::ArrayRef<const Value*> values) const {
    return std::ranges::all_of(values, [&](const Value* v) {
      return private_.contains(v) || v->node()->kind() == prim::Uninitialized ||
             !holds_tensors(*v->type());
    });
  }

  void note_outputs(const Node* node) {
    const auto op = table_op(node);
    const bool is_new = op && computes_itself(node) && !op->in_place;
    for (size_t i = 0; i < node->outputs().size(); ++i) {
      const auto gives_private = [&](const Block* block) {
        return are_private(block->outputs()[i]);
      };
      const bool is_private =
          node->kind() == prim::If
              ? std::ranges::all_of(node->blocks(), gives_private)
              : is_new || (node->blocks().empty() &&
                           are_private(op ? node->inputs().slice(0, 1) : node->inputs()));
      if (is_private) private_.insert(node->output(i));
      inside_.insert(node->output(i));
    }
  }

  bool absorb(Node* node) {
    const auto op = table_op(node);
    const bool edits_own_list = edits_list(node) && inside_.contains(node->input(0));
    const bool is_traceable = op || is_query(node) || edits_own_list || node->kind() == prim::If ||
                              (node->kind() == prim::Loop && !computes(node));
    if (!is_traceable || !has_plain_types(node) || !are_invariant(std::as_const(*node).inputs()))
      return false;
    // Writing a tensor from outside would leave the whole region without a plan.
    if (op && op->in_place && computes_itself(node) && !private_.contains(node->input(0)))
      return false;
    if (!std::ranges::all_of(node->blocks(), [&](Block* block) { return absorb(block); }))
      return false;
    if (edits_own_list && !are_private(std::as_const(*node).inputs())) {
      private_.erase(node->input(0));
    }
    note_outputs(node);
    return true;
  }

  bool absorb(Block* block) {
    inside_.insert(block->inputs().begin(), block->inputs().end());
    for (Node* node : block->nodes()) {
      if (is_independent(node) && std::ranges::none_of(node->inputs(), may_be_uninitialized)) {
        region_.before.push_back(node);
      } else if (!absorb(node)) {
        if (!is_unusual_path(node)) return false;
        // A call that gets here has no plan, and runs the stock nodes.
        inside_.insert(node->outputs().begin(), node->outputs().end());
      }
    }
    return are_invariant(std::as_const(*block).outputs());
  }

  struct Counts {
    size_t body = 0;
    size_t before = 0;
  };

  const InvariantAnalysis& invariants_;
  Region region_;
  Counts kept_;
  bool has_anchor_ = false;
  std::unordered_set<const Value*> inside_;
  std::unordered_set<const Value*> private_;
  std::unordered_set<std::string> written_attributes_;
};

}  // namespace

Region find_region(Node* first, const InvariantAnalysis& invariants) {
  // A list that the region will fill, such as a U-Net's skips, has to be its own.
  const bool opens_list = first->kind() == prim::ListConstruct && first->inputs().empty();
  if (!table_op(first) && !computes(first) && !opens_list) return {{}, {}, first};
  Grower grower(invariants);
  Node* node = first;
  while (node != first->owningBlock()->return_node() && grower.take(node)) node = node->next();
  return std::move(grower).finish(node);
}

}  // namespace torch_accel::torchscript
