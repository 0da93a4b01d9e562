#include "texture/engine.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "opencl/devices.h"
#include "texture/executable.h"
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

// A CPU runtime emulates images, so it gets them only on request.
bool uses_images(const opencl::DeviceInfo& device, core::Storage storage) {
  if (device.max_image_width == 0) return false;
  return storage == core::Storage::kAuto ? !device.is_cpu : storage == core::Storage::kImage;
}

}  // namespace

bool Engine::implements(graph::Op op) const {
  using enum graph::Op;
  return op == kConv2d || op == kBatchNorm || op == kRelu || op == kAdd || op == kMaxPool2d ||
         op == kAvgPool2d || op == kAdaptiveAvgPool2d;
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
  if (auto objection = lacks_kernel(graph, node)) return objection;
  try {
    const Kernels& built = kernels(context);
    return exceeds_limits(graph, node, built.device().info(), built.blocking());
  } catch (const core::Error& error) {
    return unavailable(error, context);
  }
}

std::unique_ptr<graph::Executable> Engine::compile(const graph::Graph& graph,
                                                   const graph::Partition& partition,
                                                   const Context& context) const {
  return make_executable(kernels(context), graph, partition);
}

Kernels& Engine::kernels(const Context& context) const {
  opencl::Device& device = device_for(context);
  const bool images = uses_images(device.info(), context.settings.storage);
  const std::scoped_lock lock(mutex_);
  Build& build = builds_[{&device, images}];
  if (!build.kernels && !build.failure) {
    try {
      build.kernels = std::make_unique<Kernels>(device, blocking_for(device.info()), images,
                                                core::DiskCache(core::cache_folder()));
    } catch (const core::Error&) {
      build.failure = std::current_exception();
    }
  }
  if (build.failure) std::rethrow_exception(build.failure);
  return *build.kernels;
}

}  // namespace torch_accel::texture
