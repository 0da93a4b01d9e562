#include "torch/frontends/torchscript/onednn.h"

#include <torch/csrc/jit/passes/pass_manager.h>

#include <algorithm>

#include "core/fork.h"

namespace torch::jit::fuser::onednn {

// Weak, since a torch without oneDNN lacks it.
// NOLINTNEXTLINE(readability-identifier-naming)
[[gnu::weak]] TORCH_API void fuseGraph(std::shared_ptr<Graph>& graph);

}  // namespace torch::jit::fuser::onednn

namespace torch_accel::torchscript {
namespace {

using torch::jit::Graph;
using torch::jit::fuser::onednn::fuseGraph;

void fuse_on_the_cpu(std::shared_ptr<Graph>& graph) {
  if (!has_accel_tensors(graph->block())) fuseGraph(graph);
}

bool is_on_accel(const c10::TypePtr& type) {
  const auto tensor = type->cast<c10::TensorType>();
  return tensor && tensor->device() && tensor->device()->is_privateuseone();
}

}  // namespace

bool confine_onednn_to_the_cpu() {
  static std::mutex& mutex = core::make_fork_safe_mutex();
  const std::scoped_lock lock(mutex);
  bool is_on = false;
  for (auto& [pass, id] : torch::jit::getCustomPrePasses()) {
    auto* function = pass.target<void (*)(std::shared_ptr<Graph>&)>();
    if (function == nullptr) continue;
    if (*function == fuseGraph) *function = fuse_on_the_cpu;
    is_on = is_on || *function == fuse_on_the_cpu;
  }
  return is_on;
}

bool has_accel_tensors(const torch::jit::Block* block) {
  const auto has_one = [](const auto& values) {
    return std::ranges::any_of(values,
                               [](const auto* value) { return is_on_accel(value->type()); });
  };
  for (const torch::jit::Node* node : block->nodes()) {
    if (has_one(node->inputs()) || has_one(node->outputs()) ||
        std::ranges::any_of(node->blocks(), has_accel_tensors) ||
        (node->hasAttribute(c10::attr::profiled_type) &&
         is_on_accel(node->ty(c10::attr::profiled_type)))) {
      return true;
    }
  }
  return false;
}

}  // namespace torch_accel::torchscript
