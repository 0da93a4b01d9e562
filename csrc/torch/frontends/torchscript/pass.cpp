#include "torch/frontends/torchscript/pass.h"

#include <torch/csrc/jit/passes/pass_manager.h>
#include <torch/csrc/jit/passes/tensorexpr_fuser.h>

#include "torch/frontends/torchscript/group.h"
#include "torch/frontends/torchscript/onednn.h"
#include "torch/frontends/torchscript/region.h"
#include "torch/frontends/torchscript/size_arithmetic.h"

namespace torch_accel::torchscript {
namespace {

using torch::jit::Graph;

// Copies the nodes into the group's subgraph, giving it an input for each value from outside.
std::unordered_map<Value*, Value*> copy_into(Node* group, const std::vector<Node*>& body) {
  Graph& subgraph = *group->g(c10::attr::Subgraph);
  std::unordered_map<Value*, Value*> copies;
  const std::function<Value*(Value*)> copy_of = [&](Value* value) {
    if (const auto found = copies.find(value); found != copies.end()) return found->second;
    if (is_literal(value->node())) {
      return copies[value] =
                 subgraph.prependNode(subgraph.createClone(value->node(), copy_of))->output();
    }
    group->addInput(value);
    return copies[value] = subgraph.addInput()->copyMetadata(value);
  };
  for (Node* node : body) {
    if (node->kind() == c10::prim::SetAttr) continue;
    Node* copy = subgraph.appendNode(subgraph.createClone(node, copy_of));
    for (size_t i = 0; i < node->outputs().size(); ++i) copies[node->output(i)] = copy->output(i);
  }
  return copies;
}

bool is_within(const Node* node, const Block* block) {
  while (node != nullptr && node->owningBlock() != block) node = node->owningBlock()->owningNode();
  return node != nullptr;
}

// Rewrites the region as `if group(...) ran: its results, else: the original nodes`, and returns
// the `if`. Leaving the originals in line makes a call that no engine takes cost almost nothing.
Node* make_group(const Region& region) {
  Node* first = region.body.front();
  Graph& graph = *first->owningGraph();
  Node* group = graph.create(group_symbol(), 1)->insertBefore(first);
  group->setSourceRange(first->sourceRange());
  group->g_(c10::attr::Subgraph, std::make_shared<Graph>());
  for (Node* node : region.before) node->moveBefore(group);
  const auto copies = copy_into(group, region.body);

  Value* ran = group->output(0)->setType(c10::BoolType::get());
  Node* choice = graph.create(c10::prim::If, {ran}, 0)->insertAfter(group);
  Block* fused = choice->addBlock();
  Block* stock = choice->addBlock();
  for (Node* node : region.body) node->moveBefore(stock->return_node());

  std::unordered_map<Value*, Value*> exported;
  const auto from_group = [&](Value* value) {
    if (!is_within(value->node(), stock)) return value;
    Value*& output = exported[value];
    if (output == nullptr) {
      group->g(c10::attr::Subgraph)->registerOutput(copies.at(value));
      output = group->addOutput()->setType(c10::unshapedType(value->type()));
    }
    return output;
  };
  for (Node* node : region.body) {
    if (node->kind() == c10::prim::SetAttr) fused->appendNode(graph.createClone(node, from_group));
    for (Value* value : node->outputs()) {
      torch::jit::use_list outside = value->uses();
      std::erase_if(outside, [&](const auto& use) { return is_within(use.user, stock); });
      if (outside.empty()) continue;
      fused->registerOutput(from_group(value));
      stock->registerOutput(value);
      Value* result = choice->addOutput()->copyMetadata(value);
      for (const auto& use : outside) use.user->replaceInput(use.offset, result);
    }
  }
  return choice;
}

void form_groups(Block* block, const InvariantAnalysis& invariants) {
  for (Node* node = block->param_node()->next(); node != block->return_node();) {
    const Region region = find_region(node, invariants);
    if (!region.body.empty()) {
      node = make_group(region)->next();
    } else if (region.end != node) {
      node = region.end;
    } else {
      for (Block* inner : node->blocks()) form_groups(inner, invariants);
      node = node->next();
    }
  }
}

// PyTorch leaves the profile nodes of branches that have not run.
void remove_idle_profiles(Block* block) {
  for (auto node = block->nodes().begin(); node != block->nodes().end(); ++node) {
    for (Block* inner : node->blocks()) remove_idle_profiles(inner);
    if (node->kind() == c10::prim::profile && !node->hasUses()) node.destroyCurrent();
  }
}

void run_pass(std::shared_ptr<Graph>& graph) {
  // A script that asks for oneDNN's fusion gets it.
  if (confine_onednn_to_the_cpu() && !has_accel_tensors(graph->block())) return;
  if (anchors_in(graph->block()).empty()) return;
  // The executor does this next anyway. Until then a profile node splits each pair of ops.
  torch::jit::RemoveProfileNodesAndSpecializeTypes(graph);
  remove_idle_profiles(graph->block());
  unwrap_size_arithmetic(graph);
  form_groups(graph->block(), InvariantAnalysis(*graph));
}

}  // namespace

void install_pass() {
  register_group_operator();
  confine_onednn_to_the_cpu();  // If it is on already, it will run before ours.
  torch::jit::registerPrePass(run_pass);
}

}  // namespace torch_accel::torchscript
