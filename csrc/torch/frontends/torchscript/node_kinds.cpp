#include "torch/frontends/torchscript/node_kinds.h"

#include <torch/csrc/jit/ir/constants.h>

namespace torch_accel::torchscript {
namespace {

namespace ops = c10::aten;
namespace prim = c10::prim;
using c10::TypeKind;

bool is_one_of(c10::Symbol kind, std::initializer_list<c10::Symbol> kinds) {
  return std::ranges::find(kinds, kind) != kinds.end();
}

bool is_tensor_free(c10::ArrayRef<const Value*> values) {
  return std::ranges::none_of(values, [](const Value* v) { return holds_tensors(*v->type()); });
}

bool is_list(const Value* value) { return value->type()->kind() == TypeKind::ListType; }

// A trace has one op for all convs.
bool is_any_conv(const Node* node) {
  return is_one_of(node->kind(), {ops::_convolution, ops::convolution, ops::_convolution_mode});
}

// Of such a conv. Two, if that is not known yet.
size_t conv_axes(const Node* node) {
  const auto stride = torch::jit::toIValue(node->input(3));
  return stride ? stride->toListRef().size() : 2;
}

// Leaving out the convs that have no step keeps them from spoiling the plan of a whole region.
bool is_other_conv(const Node* node) { return is_any_conv(node) && conv_axes(node) > 2; }

// A join of keys or values, or the attention that reads it. That is probably a cache, whose every
// length would give the layers around it a new plan too.
bool meets_a_cache(const Node* node) {
  constexpr c10::Symbol kAttention = c10::aten::scaled_dot_product_attention;
  if (node->kind() == kAttention) return node->input(1)->node()->kind() == c10::aten::cat;
  return node->kind() == c10::aten::cat &&
         std::ranges::any_of(node->output()->uses(), [&](const torch::jit::Use& use) {
           return use.user->kind() == kAttention && (use.offset == 1 || use.offset == 2);
         });
}

}  // namespace

std::optional<trace::TableOp> table_op(const Node* node) {
  if (node->kind() == prim::ConstantChunk) return trace::find_op("chunk");
  if (!node->kind().is_aten() || is_tensor_free(node->outputs())) return std::nullopt;
  const c10::FunctionSchema* schema = node->maybeSchema();
  if (schema == nullptr || is_other_conv(node) || meets_a_cache(node)) return std::nullopt;
  return trace::find_op(node->kind().toUnqualString(), schema->overload_name());
}

bool computes_itself(const Node* node) {
  const auto op = table_op(node);
  return op && op->row->kind != trace::OpRow::Kind::kView;
}

bool holds_tensors(const c10::Type& type) {
  return type.kind() == TypeKind::TensorType ||
         std::ranges::any_of(type.containedTypes(),
                             [](const c10::TypePtr& inner) { return holds_tensors(*inner); });
}

bool holds_numbers(const c10::Type& type) {
  return type.isSubtypeOf(*c10::NumberType::get()) ||
         std::ranges::any_of(type.containedTypes(),
                             [](const c10::TypePtr& inner) { return holds_numbers(*inner); });
}

bool is_query(const Node* node) {
  const c10::Symbol kind = node->kind();
  if (is_one_of(kind,
                {prim::ListConstruct, prim::ListUnpack, prim::TupleConstruct, prim::TupleUnpack,
                 prim::TupleIndex, prim::unchecked_cast, prim::dtype, prim::device, ops::size,
                 ops::dim, ops::len, ops::numel, ops::__getitem__})) {
    return true;
  }
  if (is_one_of(kind, {ops::list, ops::slice, ops::add}) && is_list(node->input(0))) return true;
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
                          ops::floor,
                          ops::ceil,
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
                          ops::list,
                          prim::min,
                          prim::max,
                          ops::__range_length,
                          ops::__derive_index,
                          ops::__round_to_zero_floordiv});
}

bool edits_list(const Node* node) {
  static const auto kExtend = c10::Symbol::aten("extend");
  static const auto kReverse = c10::Symbol::aten("reverse");
  if (!is_one_of(node->kind(), {ops::append, ops::pop, ops::insert, kExtend, ops::_set_item,
                                kReverse, ops::Delete})) {
    return false;
  }
  const Value* list = node->input(0);
  return is_list(list) && (is_one_of(list->node()->kind(), {prim::ListConstruct, ops::list}) ||
                           table_op(list->node()));
}

bool is_plain_type(const c10::Type& type) {
  switch (type.kind()) {
    case TypeKind::TensorType:
    case TypeKind::IntType:
    case TypeKind::FloatType:
    case TypeKind::BoolType:
    case TypeKind::NumberType:
    case TypeKind::StringType:
    case TypeKind::DeviceObjType:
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

bool is_module_name(const std::string& name) {
  return !name.empty() && name != "SELF" && name != "INSTANCE_NAME_UNKNOWN" &&
         !name.starts_with("UNKNOWN_INSTANCE");
}

std::string module_of(const Node* node) {
  const auto callstack = node->callstack();
  if (!callstack) return "";
  std::vector<std::string> names;
  for (const auto& [function, range, instance] : (*callstack)->vec()) {
    if (instance && is_module_name(instance->instance_name())) {
      names.push_back(instance->instance_name());
    }
  }
  return core::join(names, ".");
}

std::vector<graph::Op> anchors_in(const Node* node) {
  std::vector<graph::Op> anchors;
  if (const auto op = table_op(node); op && op->row->anchor) {
    anchors.push_back(is_any_conv(node) && conv_axes(node) == 1 ? graph::Op::kConv1d
                                                                : *op->row->anchor);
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

}  // namespace torch_accel::torchscript
