#include "texture/support.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "core/text.h"
#include "texture/boundary.h"
#include "texture/command.h"

namespace torch_accel::texture {
namespace {

using graph::Op;
using graph::ValueId;

graph::Objection too_large(std::string_view what, const graph::Shape& shape, int64_t bytes,
                           const opencl::DeviceInfo& device) {
  if (bytes <= largest_allocation(device)) return std::nullopt;
  return core::concat(what, " of shape ", core::shape_text(shape), " needs ", bytes,
                      " bytes, and the limit on ", device.name, " is ", largest_allocation(device));
}

}  // namespace

graph::Objection lacks_kernel(const graph::Graph& graph, const graph::Node& node) {
  const graph::Step& head = node.head();
  const Operands operands(node);
  const graph::Value& x = graph[operands.source];
  if (x.shape.size() != 4) return "the input is not [N, C, H, W]";
  if (head.op == Op::kConv2d && std::get<graph::ConvParams>(head.params).groups != 1) {
    return "the conv is grouped";
  }
  if (head.op == Op::kAdd) {
    if (std::get<graph::AddParams>(head.params).alpha != 1) return "the add has an alpha";
    if (x.shape != graph[operands.residual].shape) return "the add broadcasts";
  }

  // Weights are packed on the host before the partition starts.
  const auto is_computed = [&](ValueId id) { return id != graph::kAbsent && !graph.is_input(id); };
  if (is_computed(operands.filter) || std::ranges::any_of(operands.channel_terms, is_computed)) {
    return "the weights are computed in the same graph";
  }
  return std::nullopt;
}

graph::Objection exceeds_limits(const graph::Graph& graph, const graph::Node& node,
                                const opencl::DeviceInfo& device, const Blocking& blocking) {
  const Operands operands(node);
  for (const ValueId id : {operands.source, node.writes().front()}) {
    const graph::Shape& shape = graph[id].shape;
    if (auto objection = too_large("a value", shape, texel_count(shape) * kTexelBytes, device)) {
      return objection;
    }
  }
  if (const auto* pool = std::get_if<graph::PoolParams>(&node.head().params)) {
    const int64_t divisor = pool->divisor.value_or(1);
    const int64_t largest = std::max({pool->window.span(0), pool->window.span(1), divisor});
    if (largest > kMostElements / 2 || divisor < -kMostElements) {
      return "the window or the divisor is too large";
    }
  }
  const auto* conv = std::get_if<graph::ConvParams>(&node.head().params);
  if (conv == nullptr) return std::nullopt;

  const graph::Shape& filter = graph[operands.filter].shape;
  if (!choose_chunk(blocking, conv->window, filter[1])) {
    return core::concat("the window spans ", conv->window.span(0), "x", conv->window.span(1),
                        " pixels, and the limit is ", blocking.patch_floats / kTexelLanes);
  }
  const int64_t floats =
      core::product(filter) / filter[0] * core::round_up(filter[0], blocking.block_channels());
  return too_large("a filter", filter, floats * int64_t{sizeof(float)}, device);
}

}  // namespace torch_accel::texture
