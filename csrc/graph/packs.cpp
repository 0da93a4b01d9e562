#include "graph/packs.h"

#include <algorithm>

#include "core/arithmetic.h"

namespace torch_accel::graph {
namespace {

// Packing costs about as much as this many calls gain from it.
constexpr int kCallsToPayOff = 64;
// A weight is repacked at once this many times in a row; then only once it has stayed unchanged.
constexpr int kMostShortLivedStamps = 3;
// Reparametrised layers, such as weight norm, bring a new tensor on every call.
constexpr int kMostNewWeights = 32;

size_t byte_size(const Value& value) { return core::product(value.shape) * sizeof(float); }

struct Lookup {
  std::shared_ptr<core::PackSlot> slot;
  core::Key stamp;
  bool is_new = false;
};

Lookup look_up(Frame& frame, const Graph& graph, const PackRequest& request) {
  Lookup result;
  WeightState owner = frame.weight_state(request.sources.front());
  result.stamp.push_back(owner.version);
  for (const ValueId id : request.sources.subspan(1)) {
    const WeightState state = id == kAbsent ? WeightState{} : frame.weight_state(id);
    result.stamp.push_back(state.version);
    result.stamp.insert(result.stamp.end(), state.view.begin(), state.view.end());
  }

  core::Key& key = owner.view;
  key.insert(key.end(), request.format.begin(), request.format.end());
  key.push_back(static_cast<int64_t>(request.kind));
  result.slot = owner.shelf->find(key);
  result.is_new = !result.slot;
  if (result.is_new) {
    result.slot = owner.shelf->insert(key, std::make_shared<core::PackSlot>(),
                                      byte_size(graph[request.sources.front()]));
  }
  return result;
}

void note_call(core::PackSlot& slot, core::Key stamp) {
  if (slot.stamp != stamp) {
    if (!slot.stamp.empty() && slot.short_lived_stamps <= kMostShortLivedStamps) {
      ++slot.short_lived_stamps;
    }
    slot.stamp = std::move(stamp);
    slot.verified = false;
    slot.calls_at_stamp = 0;
  }
  if (slot.calls_at_stamp < kCallsToPayOff) {
    ++slot.calls_at_stamp;
  } else {
    slot.short_lived_stamps = 0;
  }
}

std::shared_ptr<const void> verified_pack(core::PackSlot& slot, Frame& frame, const Graph& graph,
                                          const PackRequest& request) {
  if (slot.verified) return slot.pack;
  std::vector<uint64_t> hashes;
  for (const ValueId id : request.sources) {
    hashes.push_back(id == kAbsent ? 0 : core::hash_bytes(frame.read(id), byte_size(graph[id])));
  }
  const uint64_t digest = core::hash_bytes(hashes.data(), hashes.size() * sizeof(uint64_t));
  if (!slot.pack || digest != slot.digest) {
    slot.pack = nullptr;  // First, so that two packs are not alive at once.
    slot.pack = request.build();
    slot.digest = digest;
  }
  slot.verified = true;
  return slot.pack;
}

}  // namespace

std::shared_ptr<const void> current_pack(Frame& frame, const Graph& graph,
                                         const PackRequest& request) {
  Lookup found = look_up(frame, graph, request);
  const std::scoped_lock lock(found.slot->mutex);
  note_call(*found.slot, std::move(found.stamp));
  return verified_pack(*found.slot, frame, graph, request);
}

std::shared_ptr<const void> OptionalPack::get(Frame& frame, const Graph& graph,
                                              const PackRequest& request) {
  Lookup found = look_up(frame, graph, request);
  const int streak =
      found.is_new ? std::min(new_weights_in_a_row_.load() + 1, kMostNewWeights + 1) : 0;
  new_weights_in_a_row_.store(streak, std::memory_order_relaxed);

  core::PackSlot& slot = *found.slot;
  const std::scoped_lock lock(slot.mutex);
  note_call(slot, std::move(found.stamp));
  if (streak > kMostNewWeights || slot.short_lived_stamps > kMostShortLivedStamps) return nullptr;
  return verified_pack(slot, frame, graph, request);
}

}  // namespace torch_accel::graph
