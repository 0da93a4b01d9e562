#include "torch/frontends/torchscript/size_arithmetic.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

namespace torch_accel::torchscript {
namespace {

namespace ops = c10::aten;
namespace prim = c10::prim;
using torch::jit::Node;
using torch::jit::Value;

std::optional<int64_t> constant_int(const Value* value) {
  const auto constant = torch::jit::toIValue(value);
  if (constant && constant->isInt()) return constant->toInt();
  if (!constant || !constant->isTensor()) return std::nullopt;
  const at::Tensor& tensor = constant->toTensor();
  if (!tensor.defined() || !tensor.is_cpu() || tensor.dim() != 0 ||
      tensor.scalar_type() != at::kLong) {
    return std::nullopt;
  }
  return tensor.item<int64_t>();
}

// The op on ints that does what the node does on tensors, and cannot fail.
std::optional<c10::Symbol> int_op_of(const Node* node) {
  const c10::Symbol kind = node->kind();
  const size_t count = node->inputs().size();
  if (kind == ops::mul && count == 2) return kind;
  if ((kind == ops::add || kind == ops::sub) && count == 3 && constant_int(node->input(2)) == 1) {
    return kind;
  }
  const bool floors = (kind == ops::floor_divide && count == 2) ||
                      (kind == ops::div && count == 3 &&
                       node->input(2)->type()->kind() == c10::TypeKind::StringType &&
                       torch::jit::constant_as<std::string>(node->input(2)) == "floor");
  if (floors && constant_int(node->input(1)) > 0) return ops::floordiv;
  return std::nullopt;
}

// Whether some op may write the tensor, or make an alias of it.
bool may_change(const Value* tensor) {
  return std::ranges::any_of(tensor->uses(), [](const torch::jit::Use& use) {
    const c10::FunctionSchema* schema = use.user->maybeSchema();
    return schema == nullptr || (use.offset < schema->arguments().size() &&
                                 schema->arguments()[use.offset].alias_info() != nullptr);
  });
}

class Unwrapper {
 public:
  // Returns whether anything has changed.
  bool run(torch::jit::Block* block) {
    for (Node* node : block->nodes()) {
      for (torch::jit::Block* inner : node->blocks()) run(inner);
      const torch::jit::WithInsertPoint here(node);
      if (node->kind() == ops::Int && ints_.contains(node->input(0))) {
        node->output()->replaceAllUsesWith(ints_.at(node->input(0)));
      } else if (Value* number = as_int(node); number != nullptr && !may_change(node->output())) {
        ints_[node->output()] = number;
      }
    }
    return !ints_.empty();
  }

 private:
  Value* as_int(Node* node) {
    if (node->kind() == prim::NumToTensor) {
      return node->input()->type()->kind() == c10::TypeKind::IntType ? node->input() : nullptr;
    }
    const auto op = int_op_of(node);
    if (!op || !(ints_.contains(node->input(0)) || ints_.contains(node->input(1)))) return nullptr;
    Value* left = operand(node->input(0));
    Value* right = operand(node->input(1));
    return left != nullptr && right != nullptr ? node->owningGraph()->insert(*op, {left, right})
                                               : nullptr;
  }

  Value* operand(Value* value) {
    if (const auto found = ints_.find(value); found != ints_.end()) return found->second;
    const auto constant = constant_int(value);
    return constant ? value->owningGraph()->insertConstant(*constant) : nullptr;
  }

  std::unordered_map<Value*, Value*> ints_;  // For tensors that hold one.
};

}  // namespace

void unwrap_size_arithmetic(const std::shared_ptr<torch::jit::Graph>& graph) {
  if (Unwrapper().run(graph->block())) torch::jit::EliminateDeadCode(graph);
}

}  // namespace torch_accel::torchscript
