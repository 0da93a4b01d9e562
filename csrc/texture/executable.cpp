#include "texture/executable.h"

#include "core/counters.h"
#include "graph/lifetimes.h"
#include "texture/boundary.h"
#include "texture/command.h"

namespace torch_accel::texture {
namespace {

class Executable final : public graph::Executable {
 public:
  Executable(Kernels& kernels, const graph::Graph& graph, const graph::Partition& partition)
      : kernels_(kernels),
        graph_(graph),
        partition_(partition),
        dead_(graph::last_uses(graph, partition.nodes, partition.outputs)) {
    for (const graph::Node& node : partition.nodes) {
      commands_.emplace_back(kernels, graph, node);
      op_count_ += std::ssize(node.steps);
    }
  }

  void run(graph::Frame& frame) const override {
    // Weights first: checking them reads on the host, which would stall a busy queue.
    std::vector<Command::Weights> weights;
    weights.reserve(commands_.size());
    for (const Command& command : commands_) weights.push_back(command.weights(frame));
    try {
      enqueue(frame, weights);
    } catch (...) {
      // Commands that were enqueued may still use the frame's memory.
      kernels_.device().finish();
      throw;
    }
    kernels_.device().finish();
    core::count(core::Counter::kTextureOps, op_count_);
  }

  [[nodiscard]] std::string details() const override {
    std::string text;
    for (const Command& command : commands_) text += "\n    " + command.describe();
    return text;
  }

 private:
  void enqueue(graph::Frame& frame, const std::vector<Command::Weights>& weights) const {
    Textures textures;
    for (size_t i = 0; i < commands_.size(); ++i) {
      for (const graph::ValueId id : commands_[i].operands().textures()) {
        if (!textures.contains(id)) textures[id] = import_value(kernels_, frame, graph_, id);
      }
      commands_[i].enqueue(weights[i], textures);
      for (const graph::ValueId id : dead_[i]) textures.erase(id);
    }
    for (const graph::ValueId id : partition_.outputs) {
      export_value(kernels_, frame, graph_, id, textures.at(id));
    }
  }

  Kernels& kernels_;
  const graph::Graph& graph_;
  const graph::Partition& partition_;
  std::vector<std::vector<graph::ValueId>> dead_;  // After each command.
  std::vector<Command> commands_;
  int64_t op_count_ = 0;
};

}  // namespace

std::unique_ptr<graph::Executable> make_executable(Kernels& kernels, const graph::Graph& graph,
                                                   const graph::Partition& partition) {
  return std::make_unique<Executable>(kernels, graph, partition);
}

}  // namespace torch_accel::texture
