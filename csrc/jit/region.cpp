#include "jit/region.h"

#include <unordered_set>

namespace torch_accel::jit {
namespace {

namespace prim = c10::prim;

bool has_plain_types(const Node* node) {
  const auto is_plain = [](const Value* value) { return is_plain_type(*value->type()); };
  return std::ranges::all_of(node->inputs(), is_plain) &&
         std::ranges::all_of(node->outputs(), is_plain);
}

// Arithmetic that cannot fail. Outside the body, a call counter does not make each call a new plan.
bool is_counting(const Node* node) {
  const c10::Symbol kind = node->kind();
  return (kind == c10::aten::add || kind == c10::aten::sub || kind == c10::aten::mul) &&
         node->output()->type()->isSubtypeOf(*c10::NumberType::get()) && is_query(node);
}

bool computes(const Node* node) {
  if (const aten::OpRow* row = row_of(node)) return row->op.has_value();
  return std::ranges::any_of(node->blocks(), [](const Block* block) {
    return std::any_of(block->nodes().begin(), block->nodes().end(), computes);
  });
}

// Raising an error, or an op of a module's training branch, such as BatchNorm's count of batches.
bool is_unusual_path(const Node* node) {
  if (node->kind() == prim::RaiseException || node->kind() == c10::aten::format) return true;
  const Node* branch = node->owningBlock()->owningNode();
  if (!node->kind().is_aten() || branch->kind() != prim::If) return false;
  const Node* condition = branch->input()->node();
  return node->owningBlock() == branch->blocks()[0] && condition->kind() == prim::GetAttr &&
         condition->s(c10::attr::name) == "training";
}

class Grower {
 public:
  // Adds the node to the region, or returns false if the region ends here.
  bool take(Node* node) {
    if (node->kind() == prim::SetAttr) {
      written_attributes_.insert(node->s(c10::attr::name));
      return true;
    }
    if (is_independent(node) || (is_counting(node) && reads_outside(node))) {
      region_.before.push_back(node);
      return true;
    }
    // Writing a tensor from outside would leave the whole region without a plan.
    const aten::OpRow* row = row_of(node);
    if (row != nullptr && row->in_place && !inside_.contains(node->input(0))) return false;
    if (!absorb(node)) return false;
    region_.body.push_back(node);
    if (computes(node)) kept_ = {region_.body.size(), region_.before.size()};
    return true;
  }

  // Without the nodes that follow the last computing one.
  Region finish() && {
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
    return node->kind() == prim::GetAttr && reads_outside(node) &&
           !written_attributes_.contains(node->s(c10::attr::name));
  }

  bool absorb(Node* node) {
    const bool is_traceable = row_of(node) != nullptr || is_query(node) ||
                              node->kind() == prim::If ||
                              (node->kind() == prim::Loop && !computes(node));
    if (!is_traceable || !has_plain_types(node)) return false;
    if (!std::ranges::all_of(node->blocks(), [&](Block* block) { return absorb(block); })) {
      return false;
    }
    inside_.insert(node->outputs().begin(), node->outputs().end());
    return true;
  }

  bool absorb(Block* block) {
    inside_.insert(block->inputs().begin(), block->inputs().end());
    for (Node* node : block->nodes()) {
      if (is_independent(node)) {
        region_.before.push_back(node);
      } else if (is_unusual_path(node)) {
        // A call that gets here has no plan, and runs the stock nodes.
        inside_.insert(node->outputs().begin(), node->outputs().end());
      } else if (!absorb(node)) {
        return false;
      }
    }
    return true;
  }

  struct Counts {
    size_t body = 0;
    size_t before = 0;
  };

  Region region_;
  Counts kept_;
  std::unordered_set<const Value*> inside_;
  std::unordered_set<std::string> written_attributes_;
};

}  // namespace

std::optional<Region> find_region(Node* first) {
  if (anchors_in(first).empty()) return std::nullopt;
  Grower grower;
  const Node* end = first->owningBlock()->return_node();
  for (Node* node = first; node != end && grower.take(node);) node = node->next();
  Region region = std::move(grower).finish();
  if (region.body.empty()) return std::nullopt;
  return region;
}

}  // namespace torch_accel::jit
