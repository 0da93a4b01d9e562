#include "texture/engine.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "graph/inference.h"
#include "opencl/devices.h"
#include "texture/executable.h"
#include "texture/lower.h"
#include "texture/support.h"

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

graph::Objection unavailable(const core::Error& error, const Context& context) {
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

bool Engine::is_candidate(const Context& context) const {
  return context.allows(kind()) && (context.on_accel() || was_asked_for(context.settings));
}

graph::Objection Engine::not_faster(const graph::Graph& /*graph*/, const graph::Node& /*node*/,
                                    const Context& context) const {
  try {
    if (is_candidate(context) && device_for(context).info().is_gpu && context.on_accel()) {
      return std::nullopt;
    }
  } catch (const core::Error& error) {
    return unavailable(error, context);
  }
  return "placement='auto' uses it only for accel tensors on a GPU; 'always' overrules this";
}

graph::Objection Engine::unable(const graph::Graph& graph, const graph::Node& node,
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
  return make_executable(kernels(context), graph, partition, context.on_accel());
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
