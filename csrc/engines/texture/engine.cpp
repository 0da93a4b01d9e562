#include "engines/texture/engine.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "engines/texture/executable.h"
#include "engines/texture/lower.h"
#include "engines/texture/support.h"
#include "engines/texture/work.h"
#include "graph/inference.h"
#include "opencl/devices.h"
#include "policy/calibration.h"

namespace torch_accel::texture {
namespace {

using graph::Context;

opencl::Device& device_for(const Context& context) {
  return opencl::device(std::max(context.device, 0));
}

// Whether the settings single out this engine, so that the user should hear if it is missing.
bool was_asked_for(const core::Settings& settings) {
  return settings.placement == core::Placement::kAlways ||
         settings.storage == core::Storage::kImage ||
         settings.engines != core::Settings::kAllEngines;
}

graph::WhyNot unavailable(const core::Error& error, const Context& context) {
  const auto& selectors = core::device_selectors();
  const bool named_a_device = !selectors.empty() && !selectors.front().empty();
  if (was_asked_for(context.settings) || named_a_device) {
    core::warn_once("convolutions run on aten instead of textures: " + error.problem());
  }
  return error.problem();
}

}  // namespace

bool Engine::implements(graph::Op op) const {
  using enum graph::Op;
  return op != kRecurrent && op != kNormalize && op != kSoftmax && op != kOpaque;
}

bool Engine::overlaps_host(const Context& context) const {
  return wants_overlap(device_for(context).info(), context.settings);
}

graph::WhyNot Engine::not_faster(const graph::Graph& /*graph*/, const graph::Node& /*node*/,
                                 const Context& context) const {
  try {
    const bool may_open = context.on_accel() || was_asked_for(context.settings);
    if (may_open && device_for(context).info().is_gpu && context.on_accel()) return std::nullopt;
  } catch (const core::Error& error) {
    return unavailable(error, context);
  }
  return "it has not been measured to be faster; placement='always' overrules this";
}

graph::WhyNot Engine::unable(const graph::Graph& graph, const graph::Node& node,
                             const Context& context) const {
  try {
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
  return make_executable(kernels(context), graph, partition, context);
}

graph::WhyNot Engine::unsuited(const Context& context) const {
  try {
    // It would take cores that the user has kept from PyTorch, which leaves out hyperthreads.
    const opencl::DeviceInfo& device = device_for(context).info();
    const int64_t usable = context.threads == 1 ? 1 : 2 * context.threads;
    if (!device.is_cpu || device.compute_units <= usable) return std::nullopt;
    return core::concat("its OpenCL runtime takes ", device.compute_units,
                        " CPU threads and PyTorch is set to ", context.threads);
  } catch (const core::Error& error) {
    return unavailable(error, context);
  }
}

graph::Work Engine::work(const graph::Graph& graph, const graph::Partition& partition,
                         const Context& context) const {
  return work_of(graph, partition, context, device_for(context).info());
}

std::string Engine::identity(const Context& context) const {
  return "texture\n" + kernels(context).identity();
}

std::vector<graph::Probe> Engine::probes(const Context& context) const {
  opencl::Device& device = device_for(context);
  const auto probe = [&](graph::Term term, int64_t channels, int64_t side, int64_t layers) {
    graph::Probe made =
        policy::layer_probe(*this, context, term, graph::Op::kConv2d, channels, side, layers);
    // Its input and output are in host memory, whatever the context.
    made.work[graph::kBytesMoved] = static_cast<double>(8 * channels * side * side);
    return made;
  };
  constexpr size_t kBytes = size_t{2} << 20;
  graph::Probe transfer{graph::kBytesMoved, {}, nullptr};
  transfer.work[graph::kBytesMoved] = kBytes;
  transfer.run = [&device, from = std::vector<std::byte>(kBytes),
                  to = std::shared_ptr(device.buffer(kBytes, nullptr))](core::Threads& threads) {
    threads.run_while_others_sleep([&] { device.write(*to, from, opencl::Wait::kYes); });
  };
  std::vector all{transfer, probe(graph::kRuns, 16, 8, 1), probe(graph::kLaunches, 16, 8, 16),
                  probe(graph::kBytes, 16, 96, 4), probe(graph::kMultiplyAdds, 256, 24, 3)};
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
