#include "engines/texture/work.h"

#include <algorithm>

#include "engines/texture/lower.h"
#include "engines/texture/variant.h"

namespace torch_accel::texture {
namespace {

// An accel tensor stays where it is until the other side reads it, as the host's ops do.
bool is_moved(const Slot& slot, const graph::Graph& graph, const graph::Context& context,
              const opencl::DeviceInfo& device) {
  if (slot.is_activation() || slot.kind == Slot::Kind::kFilter) return false;
  if (!context.on_accel()) return true;
  if (device.shares_host_pages) return false;
  return slot.kind == Slot::Kind::kOutput ? std::ranges::count(graph.outputs, slot.value) == 0
                                          : context.side_of(slot.value) == core::Side::kHost;
}

}  // namespace

graph::Work work_of(const graph::Graph& graph, const graph::Partition& partition,
                    const graph::Context& context, const opencl::DeviceInfo& device) {
  const Program program = lower(graph, partition.nodes, partition.outputs, context.on_accel());
  const Variant variant = variant_for(device, context.settings);
  const auto bytes = [&](const Axes& shape) {
    return static_cast<double>(core::product(shape) * variant.element_bytes());
  };
  graph::Work work;
  work[graph::kRuns] = 1;
  work[graph::kLaunches] = static_cast<double>(program.commands.size());
  for (const Command& command : program.commands) {
    work[graph::kBytes] += bytes(command.shape()) * (command.epilogue.combination ? 2 : 1) +
                           bytes(command.x.slot == kNoSlot ? command.shape() : command.x.shape);
    const auto* conv = std::get_if<Conv>(&command.work);
    if (conv == nullptr) continue;
    const ConvProblem& problem = conv->problem;
    work[graph::kBytes] +=
        bytes({problem.output[kChannel], problem.group_inputs(), problem.taps(), 1});
    work[graph::kMultiplyAdds] += static_cast<double>(problem.multiply_adds());
  }
  for (const Slot& slot : program.slots) {
    if (!is_moved(slot, graph, context, device)) continue;
    work[graph::kBytesMoved] += static_cast<double>(slot.shape[kColumn] * int64_t{sizeof(float)});
  }
  return work;
}

}  // namespace torch_accel::texture
