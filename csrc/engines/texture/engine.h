#pragma once

#include <map>
#include <mutex>

#include "cpu/isa.h"
#include "engines/texture/kernels.h"
#include "graph/engine.h"

namespace torch_accel::texture {

// Takes conv chains, for the target that target.h chooses. It opens OpenCL when a node first needs
// it.
class Engine final : public graph::Engine {
 public:
  explicit Engine(cpu::Isa isa = cpu::supported_isas().back()) : isa_(isa) {}

  [[nodiscard]] core::EngineKind kind() const override { return core::EngineKind::kTexture; }
  [[nodiscard]] bool implements(graph::Op op) const override;
  [[nodiscard]] bool has_own_layout() const override { return true; }
  [[nodiscard]] bool needs_a_device(const graph::Context& context) const override;
  [[nodiscard]] bool attracts(graph::Op op) const override { return graph::is_conv(op); }
  [[nodiscard]] bool overlaps_host(const graph::Context& context) const override;
  [[nodiscard]] graph::WhyNot unable(const graph::Graph& graph, const graph::Node& node,
                                     const graph::Context& context) const override;
  [[nodiscard]] graph::WhyNot not_faster(const graph::Graph& graph, const graph::Node& node,
                                         const graph::Context& context) const override;
  [[nodiscard]] std::unique_ptr<graph::Executable> compile(
      const graph::Graph& graph, const graph::Partition& partition,
      const graph::Context& context) const override;

  [[nodiscard]] graph::WhyNot unsuited(const graph::Context& context) const override;
  [[nodiscard]] graph::Work work(const graph::Graph& graph, const graph::Partition& partition,
                                 const graph::Context& context) const override;
  [[nodiscard]] std::string identity(const graph::Context& context) const override;
  [[nodiscard]] std::vector<graph::Probe> probes(const graph::Context& context) const override;

 private:
  // Throws core::Error if there is no device.
  Kernels& kernels(const graph::Context& context) const;

  cpu::Isa isa_;  // The host's.
  mutable std::mutex mutex_;
  mutable std::map<std::pair<opencl::Device*, Variant>, Kernels> kernels_;
};

}  // namespace torch_accel::texture
