// PyTorch's version counter misses `.data` writes and fused optimisers. But every write asks its
// storage for a mutable pointer, and a storage has a one-shot hook for that. So a hook that is
// still in place proves that no write has happened.

#include "aten/weight_watch.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/COW.h>

#include <unordered_map>

#include "aten/backend.h"
#include "core/fork.h"

namespace torch_accel::aten {
namespace {

constexpr int64_t kCallsBetweenSweeps = 1024;

struct Watch {
  // Weak, but it stops the storage's address from being reused.
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
  std::shared_ptr<core::PackShelf> shelf;
  size_t fewest_holders;
  int64_t version = 0;
  const void* data = nullptr;
  uint32_t tensor_version = 0;
};

struct Watches {
  std::mutex& mutex = core::make_fork_safe_mutex();
  std::unordered_map<const c10::StorageImpl*, Watch> by_storage;
  int64_t calls = 0;

  void sweep() {
    std::erase_if(by_storage, [](const auto& entry) { return entry.second.storage.expired(); });
  }
};

Watches& watches() {
  static auto* instance = new Watches;
  return *instance;
}

// Stands in for the CPU allocator's deleter, so that packs die with their weights.
void free_watched(void* data) {
  {
    const std::scoped_lock lock(watches().mutex);
    std::erase_if(watches().by_storage,
                  [&](const auto& entry) { return entry.second.data == data; });
  }
  c10::GetDefaultCPUAllocator()->raw_deallocate(data);
}

// Copy-on-write uses the same slot.
bool has_our_hook(const c10::StorageImpl& storage) {
  return storage.has_materializer() && !c10::impl::cow::is_cow_data_ptr(storage.data_ptr());
}

// The tensors on this storage, leaving out its own Python object.
size_t count_holders(const c10::Storage& storage) {
  const bool has_python_object =
      storage.unsafeGetStorageImpl()->pyobj_slot()->load_pyobj() != nullptr;
  return storage.use_count() - static_cast<size_t>(has_python_object);
}

// Whether someone may hold a pointer that lets them write without asking again.
bool may_be_written_unseen(const c10::Storage& storage, const Watch& watch) {
  // NumPy's memory, a mapped file, or memory shared with other processes.
  if (storage.data_ptr().get_deleter() != free_watched) return true;
  // A NumPy or DLPack view holds a tensor of its own. NumPy's also forbids resizing.
  return count_holders(storage) > (storage.resizable() ? watch.fewest_holders : 1);
}

}  // namespace

graph::WeightState watch_cpu_weight(const at::TensorBase& weight) {
  const c10::Storage& storage = weight.storage();
  c10::StorageImpl& impl = *storage.unsafeGetStorageImpl();
  // This moves when an in-place op ends, so it catches one that another thread was inside.
  const auto& counter = weight.unsafeGetTensorImpl()->version_counter();
  const uint32_t tensor_version = counter.enabled() ? counter.current_version() : 0;

  Watches& all = watches();
  const std::scoped_lock lock(all.mutex);
  auto found = all.by_storage.find(&impl);
  if (found == all.by_storage.end() || ++all.calls % kCallsBetweenSweeps == 0) all.sweep();
  if (found == all.by_storage.end()) {
    const size_t holders = count_holders(storage);
    Watch watch{storage.getWeakStorageImpl(), std::make_shared<core::PackShelf>(storage.nbytes()),
                holders};
    found = all.by_storage.emplace(&impl, std::move(watch)).first;
  }

  Watch& watch = found->second;
  if (!has_our_hook(impl) || watch.data != impl.data() || watch.tensor_version != tensor_version) {
    watch.version = core::next_version();
    watch.data = impl.data();
    watch.tensor_version = tensor_version;
    watch.fewest_holders = std::min(watch.fewest_holders, count_holders(storage));
    // Any other deleter stays, and its packs wait for a sweep.
    std::ignore = impl._mutable_data_ptr_no_checks().compare_exchange_deleter(
        c10::GetDefaultCPUAllocator()->raw_deleter(), free_watched);
    if (!impl.has_materializer() && !may_be_written_unseen(storage, watch)) {
      impl.set_materializer([](c10::StorageImpl* /*storage*/) {});
    }
  }
  return {watch.shelf, watch.version};
}

void stop_watching(const c10::Storage& storage) {
  const std::scoped_lock lock(watches().mutex);
  c10::StorageImpl& impl = *storage.unsafeGetStorageImpl();
  if (watches().by_storage.contains(&impl) && has_our_hook(impl)) impl.clear_materializer();
}

void release_dead_packs() {
  const std::scoped_lock lock(watches().mutex);
  watches().sweep();
}

}  // namespace torch_accel::aten
