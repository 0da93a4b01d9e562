#pragma once

#include <memory>

#include "engines/pim/host_driver.h"
#include "graph/engine.h"

namespace torch_accel::pim {

// Takes recurrent layers, matrix products, attention, and the light ops around them. It lowers a
// partition to one program, keeps its weights resident, and leaves the products to the driver
// that the settings choose.
class Engine final : public graph::Engine {
 public:
  // On the host's widest instruction set.
  Engine();
  explicit Engine(const HostKernels& kernels) : kernels_(kernels), host_(kernels) {}

  [[nodiscard]] core::EngineKind kind() const override { return core::EngineKind::kPim; }
  [[nodiscard]] bool implements(graph::Op op) const override;
  [[nodiscard]] bool attracts(graph::Op op) const override {
    return op == graph::Op::kAttention || graph::Engine::attracts(op);
  }
  [[nodiscard]] bool has_own_layout() const override { return false; }
  [[nodiscard]] bool is_simulated(const graph::Context& context) const override {
    return context.settings.simulates();
  }
  [[nodiscard]] graph::WhyNot unable(const graph::Graph& graph, const graph::Node& node,
                                     const graph::Context& context) const override;
  [[nodiscard]] graph::WhyNot not_faster(const graph::Graph& graph, const graph::Node& node,
                                         const graph::Context& context) const override;
  [[nodiscard]] std::unique_ptr<graph::Executable> compile(
      const graph::Graph& graph, const graph::Partition& partition,
      const graph::Context& context) const override;
  [[nodiscard]] std::string identity(const graph::Context& context) const override;
  [[nodiscard]] std::vector<graph::Probe> probes(const graph::Context& context) const override;

 private:
  const HostKernels& kernels_;
  mutable HostDriver host_;
};

}  // namespace torch_accel::pim
