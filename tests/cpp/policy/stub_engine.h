#pragma once

#include <atomic>
#include <thread>

#include "graph/engine.h"

namespace torch_accel::testing {

// A device that takes everything but max pools and convs with a stride, and computes nothing.
class StubEngine final : public graph::Engine {
 public:
  [[nodiscard]] core::EngineKind kind() const override { return core::EngineKind::kTexture; }
  [[nodiscard]] bool implements(graph::Op op) const override { return op != graph::Op::kMaxPool2d; }
  [[nodiscard]] bool has_own_layout() const override { return true; }
  [[nodiscard]] bool needs_a_device(const graph::Context& context) const override {
    return !has_a_host_target || context.is_on_trial;
  }
  [[nodiscard]] bool attracts(graph::Op op) const override { return is_conv(op); }
  [[nodiscard]] bool overlaps_host(const graph::Context& context) const override {
    return context.settings.queue == core::Queue::kOutOfOrder;
  }
  [[nodiscard]] graph::WhyNot unable(const graph::Graph& /*graph*/, const graph::Node& node,
                                     const graph::Context& /*context*/) const override {
    const auto* conv = std::get_if<graph::ConvParams>(&node.head().params);
    if (conv != nullptr && conv->window.stride[0] > 1) return "it strides";
    return std::nullopt;
  }
  [[nodiscard]] graph::WhyNot not_faster(const graph::Graph& /*graph*/, const graph::Node& /*node*/,
                                         const graph::Context& /*context*/) const override {
    if (has_a_host_target) return std::nullopt;
    return "it is slow";
  }
  [[nodiscard]] std::unique_ptr<graph::Executable> compile(
      const graph::Graph& /*graph*/, const graph::Partition& /*partition*/,
      const graph::Context& /*context*/) const override {
    struct Idle final : graph::Executable {
      void run(graph::Frame& /*frame*/) const override {}
    };
    while (is_compiling_held) std::this_thread::yield();
    if (fails_to_compile) throw std::runtime_error("no kernels");
    return std::make_unique<Idle>();
  }

  [[nodiscard]] graph::Work work(const graph::Graph& graph, const graph::Partition& partition,
                                 const graph::Context& context) const override {
    graph::Work work = fused_work(graph, partition.nodes);
    for (const graph::ValueId id : partition.inputs) {
      if (context.side_of(id) != core::Side::kHost) continue;
      work[graph::kBytesMoved] += static_cast<double>(bytes_in(graph[id]));
    }
    return work;
  }
  [[nodiscard]] std::string identity(const graph::Context& /*context*/) const override {
    return name;
  }
  [[nodiscard]] std::vector<graph::Probe> probes(const graph::Context& /*context*/) const override {
    ++calibrations;
    return {};
  }

  std::string name = "stub";
  std::atomic<bool> is_compiling_held{false};
  bool has_a_host_target = false;
  bool fails_to_compile = false;
  mutable std::atomic<int> calibrations{0};
};

}  // namespace torch_accel::testing
