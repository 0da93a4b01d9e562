#include "engines/texture/support.h"

#include "core/arithmetic.h"
#include "core/text.h"
#include "engines/texture/memory_plan.h"
#include "engines/texture/weights.h"

namespace torch_accel::texture {

namespace {

bool has_kernel(const graph::UpsampleParams& params) {
  using enum graph::UpsampleParams::Mode;
  return (params.mode == kNearest || params.mode == kLinear) && !params.antialiases;
}

// Of one work item in the GPU family, at most.
int64_t loop_turns(const Command& command) {
  constexpr int64_t kMostTurnsPerTerm = 10;  // In gathering_conv.cl.
  if (const auto* conv = std::get_if<Conv>(&command.work))
    return kMostTurnsPerTerm * conv->problem.taps() * conv->problem.group_inputs();
  const auto* pooling = std::get_if<arguments::Pooling>(&command.work);
  if (pooling == nullptr) return 0;
  const auto side = [&](const arguments::Slide& slide, Axis axis) -> int64_t {
    if (pooling->adaptive == 0) return slide.size;
    return core::ceil_div(command.x.shape[axis], command.y.shape[axis]) + 1;
  };
  return 2 * side(pooling->down, kRow) * (side(pooling->across, kColumn) + 2);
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
    if (auto why_not = device.why_not_loop(loop_turns(command))) return why_not;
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
