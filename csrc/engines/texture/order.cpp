#include "engines/texture/order.h"

#include <algorithm>
#include <numeric>

namespace torch_accel::texture {
namespace {

// Enough for the branches of a residual, fire or inception block.
constexpr int64_t kMostWavesEarly = 3;

template <typename Locate>
graph::Dependencies dependencies_by(const Program& program, Locate access_to) {
  std::vector<std::vector<graph::MemoryUse>> tasks;
  for (const Command& command : program.commands) {
    auto& accesses = tasks.emplace_back();
    for (const SlotId slot : command.reads()) {
      if (slot != kNoSlot) accesses.push_back(access_to(slot, false));
    }
    accesses.push_back(access_to(command.writes(), true));
  }
  return graph::dependencies_of(tasks);
}

}  // namespace

void order_in_waves(Program& program) {
  const auto own_memory = [](SlotId slot, bool writes) { return graph::MemoryUse{slot, writes}; };
  const auto waves = graph::waves_of(dependencies_by(program, own_memory), kMostWavesEarly);
  if (waves.empty() || std::ranges::max(waves) + 1 == std::ssize(waves)) return;
  std::vector<size_t> order(waves.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(waves[i], i); });
  std::vector<Command> commands;
  for (const size_t i : order) {
    commands.push_back(std::move(program.commands[i]));
    program.waves.push_back(waves[i]);
  }
  program.commands = std::move(commands);
}

graph::Dependencies dependencies_of(const Program& program, const MemoryPlan& memory) {
  return dependencies_by(program, [&](SlotId slot, bool writes) -> graph::MemoryUse {
    const MemoryPlan::Home& home = memory.homes[slot];
    if (home.store < 0) return {std::ssize(memory.stores) + slot, writes};
    if (home.placing.scope != Scope::kGlobal) return {home.store, writes};
    return {home.store, writes, home.placing.offset_bytes, home.placing.offset_bytes + home.bytes};
  });
}

}  // namespace torch_accel::texture
