#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include "torch/trace/op_table.h"

namespace torch_accel::torchscript {

using torch::jit::Block;
using torch::jit::Node;
using torch::jit::Value;

// The op table's entry for a node on tensors.
std::optional<trace::TableOp> table_op(const Node* node);

// Whether the node has an entry, and does more than make a view.
bool computes_itself(const Node* node);

// Whether the node only reads shapes, does arithmetic on numbers, or packs and unpacks lists and
// tuples. Its result is then fixed by a plan's key.
bool is_query(const Node* node);

// Whether the node changes a list that comes straight from the op that made it.
bool edits_list(const Node* node);

bool holds_tensors(const c10::Type& type);
// Whether it holds an int or a float, which as an argument may differ on every call.
bool holds_numbers(const c10::Type& type);

// Whether a plan's key can describe values of this type.
bool is_plain_type(const c10::Type& type);

// A constant that a group can hold a copy of. Constant tensors are passed in instead, because
// they can alias parameters that change.
bool is_literal(const Node* node);

// False for TorchScript's stand-ins in a call stack, where a call is to no other module.
bool is_module_name(const std::string& name);
// The dotted path of the module that the node was inlined from, without any lists of modules.
std::string module_of(const Node* node);

// The anchor ops within, at any depth.
std::vector<graph::Op> anchors_in(const Node* node);
std::vector<graph::Op> anchors_in(const Block* block);

}  // namespace torch_accel::torchscript
