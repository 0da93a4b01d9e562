#include "engines/texture/layout.h"

namespace torch_accel::texture {

graph::Layout layout_of(const Program& program, const MemoryPlan& memory) {
  std::vector<std::optional<graph::Pair>> lives(program.slots.size());
  for (int64_t index = 0; index < std::ssize(program.commands); ++index) {
    const Command& command = program.commands[index];
    for (const SlotId id : {command.reads()[0], command.reads()[1], command.writes()}) {
      if (id != kNoSlot) lives[id] = {lives[id].value_or(graph::Pair{index, index})[0], index};
    }
  }
  std::vector<int64_t> starts{0};
  for (const MemoryPlan::Store& store : memory.stores)
    starts.push_back(starts.back() + store.bytes);

  graph::Layout layout{{}, std::ssize(program.commands)};
  for (size_t id = 0; id < program.slots.size(); ++id) {
    const Slot& slot = program.slots[id];
    const auto& [store, placing, bytes] = memory.homes[id];
    if (slot.kind != Slot::Kind::kFilter && store < 0) continue;
    graph::Residence& residence =
        layout.residences.emplace_back(slot.value, scope_name(placing.scope));
    if (placing.scope != Scope::kGlobal) {
      const auto [width, height] = extent_of(slot.shape, placing.scope, placing.slice_shift);
      residence.image = {width, height};
    }
    if (store < 0) continue;
    residence.offset = starts[store] + placing.offset_bytes;
    residence.bytes = std::min(bytes, memory.stores[store].bytes);
    residence.launches = lives[id].value_or(graph::Pair{});
  }
  return layout;
}

}  // namespace torch_accel::texture
