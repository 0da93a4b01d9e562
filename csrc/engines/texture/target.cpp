#include "engines/texture/target.h"

#include "core/error.h"
#include "opencl/devices.h"
#include "opencl/gpu_signs.h"

namespace torch_accel::texture {
namespace {

bool is_gpu(int index) {
  try {
    return opencl::device(index).info().is_gpu;
  } catch (const core::Error&) {
    return false;
  }
}

}  // namespace

bool asks_for_opencl(const core::Settings& settings) {
  const auto& selectors = core::device_selectors();
  return settings.storage != core::Storage::kAuto ||
         settings.kernels != core::KernelFamily::kAuto ||
         (!selectors.empty() && !selectors.front().empty());
}

bool uses_opencl(const graph::Context& context) {
  if (asks_for_opencl(context.settings)) return true;
  if (context.on_accel()) return is_gpu(context.device);
  if (context.is_on_trial) return opencl::may_have_a_gpu();
  return context.settings.placement == core::Placement::kAlways && opencl::may_have_a_gpu() &&
         is_gpu(0);
}

}  // namespace torch_accel::texture
