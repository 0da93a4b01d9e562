#pragma once

#include <map>
#include <mutex>

#include "graph/engine.h"
#include "texture/kernels.h"

namespace torch_accel::texture {

// Takes conv chains. It opens OpenCL and builds its kernels when a node first needs them.
class Engine final : public graph::Engine {
 public:
  [[nodiscard]] core::EngineKind kind() const override { return core::EngineKind::kTexture; }
  [[nodiscard]] bool implements(graph::Op op) const override;
  [[nodiscard]] bool works_on_host() const override { return false; }
  [[nodiscard]] bool is_candidate(const graph::Context& context) const override;
  [[nodiscard]] graph::Objection unable(const graph::Graph& graph, const graph::Node& node,
                                        const graph::Context& context) const override;
  [[nodiscard]] graph::Objection not_faster(const graph::Graph& graph, const graph::Node& node,
                                            const graph::Context& context) const override;
  [[nodiscard]] std::unique_ptr<graph::Executable> compile(
      const graph::Graph& graph, const graph::Partition& partition,
      const graph::Context& context) const override;

 private:
  struct Build {
    std::unique_ptr<Kernels> kernels;
    std::exception_ptr failure;  // Kept, because a failing build can take seconds.
  };

  // Throws core::Error if there is no device or the build fails.
  Kernels& kernels(const graph::Context& context) const;

  mutable std::mutex mutex_;
  mutable std::map<std::pair<opencl::Device*, bool>, Build> builds_;
};

}  // namespace torch_accel::texture
