#include "engines/texture/support.h"

#include "core/text.h"
#include "engines/texture/memory_plan.h"
#include "engines/texture/weights.h"

namespace torch_accel::texture {

namespace {

bool has_kernel(const graph::UpsampleParams& params) {
  using enum graph::UpsampleParams::Mode;
  return (params.mode == kNearest || params.mode == kLinear) && !params.antialiases;
}

}  // namespace

graph::WhyNot exceeds_limits(const Program& program, const Variant& variant,
                             const opencl::DeviceInfo& device) {
  const int64_t limit = largest_allocation(device);
  const auto too_large = [&](std::string_view what, int64_t bytes) {
    return core::concat(what, " needs ", bytes, " bytes, and the limit on ", device.name, " is ",
                        limit);
  };
  for (const Slot& slot : program.slots) {
    if (slot.kind == Slot::Kind::kFilter) continue;
    if (const int64_t bytes = buffer_bytes(slot, variant); bytes > limit) {
      return too_large("a value of shape " + core::shape_text(slot.shape), bytes);
    }
  }
  for (const Command& command : program.commands) {
    const auto* resizing = std::get_if<Resizing>(&command.work);
    if (resizing != nullptr && !has_kernel(resizing->params)) return kOnlyOnTheHost;
    const auto* conv = std::get_if<Conv>(&command.work);
    if (conv == nullptr) continue;
    const int64_t bytes = most_packed_elements(conv->problem, variant) * variant.element_bytes();
    if (bytes > limit) return too_large("the packed filter", bytes);
  }
  return std::nullopt;
}

}  // namespace torch_accel::texture
