#include "jit/node_kinds.h"

#include <torch/csrc/jit/ir/constants.h>

namespace torch_accel::jit {
namespace {

namespace ops = c10::aten;
namespace prim = c10::prim;
using c10::TypeKind;

bool is_one_of(c10::Symbol kind, std::initializer_list<c10::Symbol> kinds) {
  return std::ranges::find(kinds, kind) != kinds.end();
}

bool holds_tensors(const c10::Type& type) {
  return type.kind() == TypeKind::TensorType ||
         std::ranges::any_of(type.containedTypes(),
                             [](const c10::TypePtr& inner) { return holds_tensors(*inner); });
}

bool is_tensor_free(c10::ArrayRef<const Value*> values) {
  return std::ranges::none_of(values, [](const Value* v) { return holds_tensors(*v->type()); });
}

// A trace has one op for all convs. Leaving out those that have no step keeps them from spoiling
// the plan of a whole region.
bool is_other_conv(const Node* node) {
  if (!is_one_of(node->kind(), {ops::_convolution, ops::convolution, ops::_convolution_mode})) {
    return false;
  }
  const auto stride = torch::jit::toIValue(node->input(3));
  if (stride && stride->toListRef().size() != 2) return true;
  return node->kind() != ops::_convolution_mode &&
         torch::jit::constant_as<bool>(node->input(6)).value_or(false);
}

}  // namespace

const aten::OpRow* row_of(const Node* node) {
  if (!node->kind().is_aten()) return nullptr;
  const c10::FunctionSchema* schema = node->maybeSchema();
  if (schema == nullptr || is_other_conv(node)) return nullptr;
  return aten::find_op(c10::toString(schema->operator_name()));
}

bool is_query(const Node* node) {
  const c10::Symbol kind = node->kind();
  if (is_one_of(kind, {prim::ListConstruct, prim::ListUnpack, prim::TupleConstruct,
                       prim::TupleUnpack, prim::TupleIndex, prim::unchecked_cast, prim::dtype,
                       ops::size, ops::dim, ops::len, ops::numel, ops::__getitem__})) {
    return true;
  }
  if (is_one_of(kind, {ops::__is__, ops::__isnot__})) {
    // Whether two tensors are the same object is not in the key.
    return std::ranges::any_of(node->inputs(), &Value::mustBeNone);
  }
  return is_tensor_free(node->inputs()) && is_tensor_free(node->outputs()) &&
         is_one_of(kind, {ops::add,
                          ops::sub,
                          ops::mul,
                          ops::div,
                          ops::floordiv,
                          ops::remainder,
                          ops::neg,
                          ops::eq,
                          ops::ne,
                          ops::lt,
                          ops::le,
                          ops::gt,
                          ops::ge,
                          ops::__and__,
                          ops::__or__,
                          ops::__not__,
                          ops::Bool,
                          ops::Int,
                          ops::Float,
                          ops::__contains__,
                          ops::slice,
                          prim::min,
                          prim::max,
                          ops::__range_length,
                          ops::__derive_index,
                          ops::__round_to_zero_floordiv});
}

bool is_plain_type(const c10::Type& type) {
  switch (type.kind()) {
    case TypeKind::TensorType:
    case TypeKind::IntType:
    case TypeKind::FloatType:
    case TypeKind::BoolType:
    case TypeKind::NumberType:
    case TypeKind::StringType:
    case TypeKind::NoneType:
      return true;
    case TypeKind::TupleType:
      // A named tuple would lose its names.
      if (type.expectRef<c10::TupleType>().schema()) return false;
      [[fallthrough]];
    case TypeKind::ListType:
    case TypeKind::OptionalType:
      return std::ranges::all_of(type.containedTypes(),
                                 [](const c10::TypePtr& inner) { return is_plain_type(*inner); });
    default:
      return false;
  }
}

bool is_literal(const Node* node) {
  return node->kind() == prim::Uninitialized ||
         (node->kind() == prim::Constant && is_tensor_free(node->outputs()));
}

std::vector<graph::Op> anchors_in(const Node* node) {
  std::vector<graph::Op> anchors;
  if (const aten::OpRow* row = row_of(node); row != nullptr && row->op && is_anchor(*row->op)) {
    anchors.push_back(*row->op);
  }
  for (const Block* block : node->blocks()) {
    std::ranges::copy(anchors_in(block), std::back_inserter(anchors));
  }
  return anchors;
}

std::vector<graph::Op> anchors_in(const Block* block) {
  std::vector<graph::Op> anchors;
  for (const Node* node : block->nodes()) {
    std::ranges::copy(anchors_in(node), std::back_inserter(anchors));
  }
  return anchors;
}

}  // namespace torch_accel::jit
