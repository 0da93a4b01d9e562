#include "graph/packs.h"

#include <algorithm>
#include <utility>

namespace torch_accel::graph {
namespace {

// Packing costs about as much as this many calls gain from it.
constexpr int kCallsToPayOff = 64;
// A weight is repacked at once this many times in a row; then only once it has stayed unchanged.
constexpr int kMostShortLivedStamps = 3;
// Reparametrised layers, such as weight norm, bring a new tensor on every call.
constexpr int kMostNewWeights = 32;
// Even looking such tensors up costs time. A prime, so that no cycle of layers is always missed.
constexpr int kCallsBetweenLooks = 17;

thread_local TimedCall* timed_call = nullptr;

size_t byte_size(const Value& value) { return value.elements() * bytes_of(value.type); }

struct Lookup {
  std::shared_ptr<core::PackSlot> slot;
  const core::Key& stamp;
  bool is_new;
};

// Says which elements of its storage a weight is.
void append_view(core::Key& key, Frame& frame, const Graph& graph, ValueId id) {
  key.push_back(reinterpret_cast<intptr_t>(frame.locate(id).address));
  key.push_back(static_cast<int64_t>(graph[id].type));
  key.insert(key.end(), graph[id].shape.begin(), graph[id].shape.end());
  key.insert(key.end(), graph[id].strides.begin(), graph[id].strides.end());
}

// This runs for every weight on every call, so it reuses its memory. The result holds until the
// thread's next lookup.
Lookup look_up(Frame& frame, const Graph& graph, const PackRequest& request) {
  thread_local std::pair<core::Key, core::Key> keys;
  auto& [key, stamp] = keys;
  const ValueId owner = request.sources.front();
  const WeightState state = frame.weight_state(owner);
  stamp.assign(1, state.version);
  for (const ValueId id : request.sources.subspan(1)) {
    stamp.push_back(id == kAbsent ? 0 : frame.weight_state(id).version);
    if (id != kAbsent) append_view(stamp, frame, graph, id);
  }

  key.assign(request.format.begin(), request.format.end());
  key.push_back(static_cast<int64_t>(request.kind));
  append_view(key, frame, graph, owner);
  if (auto slot = state.shelf->find(key)) return {std::move(slot), stamp, false};
  const size_t cost = byte_size(graph[owner]) / request.parts;
  return {state.shelf->insert(key, std::make_shared<core::PackSlot>(), cost), stamp, true};
}

void note_call(core::PackState& slot, const core::Key& stamp) {
  if (slot.stamp != stamp) {
    if (!slot.stamp.empty() && slot.short_lived_stamps <= kMostShortLivedStamps) {
      ++slot.short_lived_stamps;
    }
    slot.stamp = stamp;
    slot.verified = false;
    slot.calls_at_stamp = 0;
  }
  if (slot.calls_at_stamp < kCallsToPayOff) {
    ++slot.calls_at_stamp;
  } else {
    slot.short_lived_stamps = 0;
  }
}

std::shared_ptr<const void> verified_pack(core::PackState& slot, Frame& frame, const Graph& graph,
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
    if (timed_call != nullptr) timed_call->has_packed = true;
  } else if (timed_call != nullptr) {
    slot.short_lived_stamps = 0;
  }
  slot.verified = true;
  return slot.pack;
}

}  // namespace

std::shared_ptr<const void> current_pack(Frame& frame, const Graph& graph,
                                         const PackRequest& request) {
  Lookup found = look_up(frame, graph, request);
  const auto lock = found.slot->locked();
  note_call(found.slot->state, found.stamp);
  return verified_pack(found.slot->state, frame, graph, request);
}

TimedCall::TimedCall() : outer_(std::exchange(timed_call, this)) {}

TimedCall::~TimedCall() { timed_call = outer_; }

std::shared_ptr<const void> OptionalPack::get(Frame& frame, const Graph& graph,
                                              const PackRequest& request) {
  int64_t streak = new_weights_in_a_row_.load(std::memory_order_relaxed);
  if (streak > kMostNewWeights && ++calls_in_place_ % kCallsBetweenLooks != 0) return nullptr;
  Lookup found = look_up(frame, graph, request);
  streak = found.is_new ? streak + 1 : 0;
  new_weights_in_a_row_.store(streak, std::memory_order_relaxed);

  core::PackState& slot = found.slot->state;
  const auto lock = found.slot->locked();
  note_call(slot, found.stamp);
  if (streak > kMostNewWeights || slot.short_lived_stamps > kMostShortLivedStamps) return nullptr;
  return verified_pack(slot, frame, graph, request);
}

}  // namespace torch_accel::graph
