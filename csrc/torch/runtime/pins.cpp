#include "torch/runtime/pins.h"

#include <torch/csrc/autograd/graph_task.h>

#include <atomic>
#include <map>
#include <unordered_map>

#include "core/fork.h"
#include "torch/runtime/observer.h"

namespace torch_accel::runtime {
namespace {

constexpr int64_t kLookupsPerSweep = 4096;

std::atomic<bool> has_pinned_weights{false};
thread_local std::optional<core::EngineKind> this_threads_pin;

// The weak references keep the addresses in the keys from being reused.
class PinnedWeights {
 public:
  void set(const at::TensorBase& weight, std::optional<graph::Pin> pin) {
    const std::scoped_lock lock(mutex_);
    by_tensor_.erase(weight.unsafeGetTensorImpl());
    by_memory_.erase(start_of(weight));
    if (pin) {
      by_tensor_.emplace(weight.unsafeGetTensorImpl(),
                         ByTensor{WeakTensor(weight.getIntrusivePtr()), *pin});
      note_memory(weight, *pin);
    }
    announce();
  }

  std::optional<graph::Pin> find(const at::TensorBase& tensor) {
    const std::scoped_lock lock(mutex_);
    if (++lookups_ % kLookupsPerSweep == 0) sweep();
    // Assigning to `.data` gives a weight other memory.
    const at::TensorBase& whole = tensor.is_view() ? tensor._base() : tensor;
    if (const auto found = by_tensor_.find(whole.unsafeGetTensorImpl());
        found != by_tensor_.end()) {
      if (!by_memory_.contains(start_of(whole))) note_memory(whole, found->second.pin);
      return found->second.pin;
    }
    const Position start = start_of(tensor);
    const auto below = by_memory_.lower_bound(start);
    if (below == by_memory_.end() || below->first.first != start.first ||
        start.second >= below->second.end) {
      return std::nullopt;
    }
    return below->second.pin;
  }

 private:
  using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  // A storage, which may hold many weights, and a byte in it.
  using Position = std::pair<const c10::StorageImpl*, int64_t>;

  struct ByTensor {
    WeakTensor owner;
    graph::Pin pin;
  };
  struct ByMemory {
    c10::weak_intrusive_ptr<c10::StorageImpl> owner;
    int64_t end;
    graph::Pin pin;
  };

  static Position start_of(const at::TensorBase& tensor) {
    return {tensor.storage().unsafeGetStorageImpl(),
            tensor.storage_offset() * tensor.element_size()};
  }

  void note_memory(const at::TensorBase& weight, const graph::Pin& pin) {
    const int64_t extent = graph::Value{weight.sizes().vec(), weight.strides().vec()}.extent();
    const Position start = start_of(weight);
    by_memory_.emplace(start, ByMemory{weight.storage().getWeakStorageImpl(),
                                       start.second + extent * weight.element_size(), pin});
  }

  void announce() const {
    const bool has_any = !by_tensor_.empty() || !by_memory_.empty();
    observers += static_cast<int>(has_any) - static_cast<int>(has_pinned_weights.exchange(has_any));
  }

  void sweep() {
    const auto is_dead = [](const auto& entry) { return entry.second.owner.expired(); };
    std::erase_if(by_tensor_, is_dead);
    std::erase_if(by_memory_, is_dead);
    announce();
  }

  std::mutex& mutex_ = core::make_fork_safe_mutex();
  std::unordered_map<const c10::TensorImpl*, ByTensor> by_tensor_;
  std::map<Position, ByMemory, std::greater<>> by_memory_;
  int64_t lookups_ = 0;
};

PinnedWeights& pinned_weights() {
  static auto* instance = new PinnedWeights;
  return *instance;
}

}  // namespace

void pin_weight(const at::TensorBase& weight, std::optional<graph::Pin> pin) {
  if (weight.has_storage()) pinned_weights().set(weight, std::move(pin));
}

std::optional<graph::Pin> pin_of(const at::TensorBase& tensor) {
  if (!has_pinned_weights || !tensor.has_storage()) return std::nullopt;
  return pinned_weights().find(tensor);
}

std::optional<core::EngineKind> set_default_pin(std::optional<core::EngineKind> engine) {
  observers +=
      static_cast<int>(engine.has_value()) - static_cast<int>(this_threads_pin.has_value());
  return std::exchange(this_threads_pin, engine);
}

std::optional<core::EngineKind> default_pin() { return this_threads_pin; }

std::optional<core::EngineKind> Pins::of_layer() const {
  const auto own = std::ranges::find_if(inputs, [](const auto& pin) { return pin.has_value(); });
  return own == inputs.end() ? by_default : own->value_or(graph::Pin{}).engine;
}

Pins pins_of(std::span<const at::Tensor> tensors) {
  Pins pins;
  if (!is_observed() || torch::autograd::get_current_graph_task_id() != -1) return pins;
  for (const at::Tensor& tensor : tensors) pins.inputs.push_back(pin_of(tensor));
  pins.by_default = default_pin();
  return pins;
}

}  // namespace torch_accel::runtime
