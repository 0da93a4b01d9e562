#pragma once

#include <unordered_map>

#include "graph/frame.h"
#include "texture/kernels.h"

namespace torch_accel::texture {

// A node's operands, by the way that its kernel takes them.
struct Operands {
  explicit Operands(const graph::Node& node);

  graph::ValueId source = graph::kAbsent;
  graph::ValueId residual = graph::kAbsent;
  graph::ValueId filter = graph::kAbsent;
  // Variance, mean, norm weight, norm bias and conv bias: those of a BatchNorm first, if any.
  std::vector<graph::ValueId> channel_terms;
  std::optional<double> epsilon;  // Set if there is a BatchNorm.
  bool relu = false;

  // The operands that are read as texels.
  [[nodiscard]] std::vector<graph::ValueId> textures() const;
};

using Textures = std::unordered_map<graph::ValueId, Texture>;

// One node as one kernel launch.
class Command {
 public:
  Command(Kernels& kernels, const graph::Graph& graph, const graph::Node& node);

  // The packed weights on the device, which must live until the queue has finished.
  struct Weights {
    std::shared_ptr<const void> filter;
    std::shared_ptr<const void> affine;
  };
  [[nodiscard]] Weights weights(graph::Frame& frame) const;

  // Reads its operands from `textures` and adds its result.
  void enqueue(const Weights& weights, Textures& textures) const;

  [[nodiscard]] const Operands& operands() const { return operands_; }
  [[nodiscard]] std::string describe() const;

 private:
  [[nodiscard]] std::shared_ptr<const void> packed_filter(graph::Frame& frame) const;
  [[nodiscard]] std::shared_ptr<const void> packed_affine(graph::Frame& frame) const;
  [[nodiscard]] std::shared_ptr<const void> resident(const std::vector<float>& packed) const;
  void enqueue_pool(const Texture& x, const Texture& y) const;

  Kernels& kernels_;
  const graph::Graph& graph_;
  const graph::Step& head_;
  graph::ValueId result_;
  Operands operands_;
  arguments::ConvTile tile_{};
};

}  // namespace torch_accel::texture
