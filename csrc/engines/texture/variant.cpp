#include "engines/texture/variant.h"

namespace torch_accel::texture {

Variant variant_for(const opencl::DeviceInfo& device, const core::Settings& settings) {
  using core::Storage;
  Variant variant;
  if (device.gets_cpu_kernels(settings.kernels)) {
    const bool is_wide = device.float_lanes >= kWideSizes.lanes;
    variant.staged = is_wide ? kWideSizes : kNarrowSizes;
    if (!device.is_cpu) variant.staged = kCompactSizes;
  }
  // A CPU runtime emulates images, so it gets them only on request.
  variant.images = device.max_image_width > 0 &&
                   (settings.storage == Storage::kAuto ? device.traits.prefers_images
                                                       : settings.storage == Storage::kImage);
  variant.half = settings.precision == core::Precision::kFp16;
  return variant;
}

bool wants_overlap(const opencl::DeviceInfo& device, const core::Settings& settings) {
  return settings.queue == core::Queue::kAuto ? !device.is_cpu
                                              : settings.queue == core::Queue::kOutOfOrder;
}

}  // namespace torch_accel::texture
