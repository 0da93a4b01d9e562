#include "engines/texture/engine.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "engines/texture/executable.h"
#include "engines/texture/host/executable.h"
#include "engines/texture/lower.h"
#include "engines/texture/support.h"
#include "engines/texture/target.h"
#include "engines/texture/work.h"
#include "graph/inference.h"
#include "opencl/devices.h"
#include "policy/calibration.h"
#include "policy/rules.h"

namespace torch_accel::texture {
namespace {

using graph::Context;

opencl::Device& device_for(const Context& context) {
  return opencl::device(std::max(context.device, 0));
}

graph::WhyNot unavailable(const core::Error& error, const Context& context) {
  if (asks_for_opencl(context.settings)) {
    core::warn_once("convolutions run on aten instead of textures: " + error.problem());
  }
  return error.problem();
}

graph::Probe transfer_probe(opencl::Device& device) {
  constexpr size_t kBytes = size_t{2} << 20;
  graph::Probe transfer{graph::kBytesMoved, {}, nullptr};
  transfer.work[graph::kBytesMoved] = kBytes;
  transfer.run = [&device, from = std::vector<std::byte>(kBytes),
                  to = std::shared_ptr(device.buffer(kBytes, nullptr))](core::Threads& threads) {
    threads.run_while_others_sleep([&] { device.write(*to, from, opencl::Wait::kYes); });
  };
  return transfer;
}

}  // namespace

bool Engine::implements(graph::Op op) const {
  return op != graph::Op::kRecurrent && op <= graph::Op::kWhere;
}

bool Engine::needs_a_device(const Context& context) const { return uses_opencl(context); }

bool Engine::overlaps_host(const Context& context) const {
  return uses_opencl(context) && wants_overlap(device_for(context).info(), context.settings);
}

graph::WhyNot Engine::not_faster(const graph::Graph& graph, const graph::Node& node,
                                 const Context& context) const {
  if (!uses_opencl(context)) return policy::better_alone_on_aten(graph, node.head(), context);
  try {
    if (device_for(context).info().is_gpu && context.on_accel()) return std::nullopt;
  } catch (const core::Error& error) {
    return unavailable(error, context);
  }
  return "it has not been measured to be faster; placement='always' overrules this";
}

graph::WhyNot Engine::unable(const graph::Graph& graph, const graph::Node& node,
                             const Context& context) const {
  try {
    if (!uses_opencl(context))
      return host::exceeds_limits(lower(graph, {&node, 1}, node.writes(), true));
    using enum graph::Op;
    const graph::Op op = node.head().op;
    if (op == kNormalize || op == kSoftmax || op == kCompare || op == kWhere) return kOnlyOnTheHost;
    const Program alone = lower(graph, {&node, 1}, node.writes(), context.on_accel());
    const opencl::DeviceInfo& device = device_for(context).info();
    return exceeds_limits(alone, variant_for(device, context.settings), device);
  } catch (const graph::Unplannable& error) {
    return error.what();
  } catch (const core::Error& error) {
    return unavailable(error, context);
  }
}

std::unique_ptr<graph::Executable> Engine::compile(const graph::Graph& graph,
                                                   const graph::Partition& partition,
                                                   const Context& context) const {
  if (!uses_opencl(context)) return host::make_executable(isa_, graph, partition, context.threads);
  return make_executable(kernels(context), graph, partition, context);
}

graph::WhyNot Engine::unsuited(const Context& context) const {
  try {
    if (!uses_opencl(context) || device_for(context).info().is_gpu ||
        asks_for_opencl(context.settings))
      return std::nullopt;
    return "OpenCL offers no GPU";
  } catch (const core::Error& error) {
    return unavailable(error, context);
  }
}

graph::Work Engine::work(const graph::Graph& graph, const graph::Partition& partition,
                         const Context& context) const {
  if (!uses_opencl(context)) return graph::Engine::work(graph, partition, context);
  return work_of(graph, partition, context, device_for(context).info());
}

std::string Engine::identity(const Context& context) const {
  if (!uses_opencl(context))
    return core::concat("texture\n", cpu::cpu_identity(), "\n", context.threads);
  return "texture\n" + kernels(context).identity();
}

std::vector<graph::Probe> Engine::probes(const Context& context) const {
  const bool on_a_device = uses_opencl(context);
  const auto probe = [&](graph::Term term, int64_t channels, int64_t side, int64_t layers) {
    graph::Probe made =
        policy::layer_probe(*this, context, term, graph::Op::kConv2d, channels, side, layers);
    // Its input and output are in host memory, whatever the context.
    if (on_a_device)
      made.work[graph::kBytesMoved] = static_cast<double>(8 * channels * side * side);
    return made;
  };
  std::vector all{probe(graph::kRuns, 16, 8, 1), probe(graph::kLaunches, 16, 8, 16),
                  probe(graph::kBytes, 16, 96, 4), probe(graph::kMultiplyAdds, 256, 24, 3)};
  if (!on_a_device) return all;
  all.insert(all.begin(), transfer_probe(device_for(context)));
  // Some drivers finish compiling a kernel at its first launch.
  core::OneThread alone;
  for (const graph::Probe& each : all) each.run(alone);
  return all;
}

Kernels& Engine::kernels(const Context& context) const {
  opencl::Device& device = device_for(context);
  const Variant variant = variant_for(device.info(), context.settings);
  const std::scoped_lock lock(mutex_);
  return kernels_
      .try_emplace({&device, variant}, device, variant, core::DiskCache(core::cache_folder()))
      .first->second;
}

}  // namespace torch_accel::texture
