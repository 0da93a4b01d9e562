#include "torch/runtime/storage.h"

#include "core/fork.h"
#include "core/memory_pool.h"

namespace torch_accel::runtime {

void delete_memory(void* context) {
  if (!static_cast<core::Memory*>(context)->drop_owner()) return;
  std::unique_ptr<core::Memory> memory(static_cast<core::Memory*>(context));
  const int device = memory->device();
  if (device != core::Memory::kHost) core::MemoryPool::of(device).give_back(std::move(memory));
}

core::Memory* memory_of(const c10::Storage& storage) {
  const c10::DataPtr& data = storage.data_ptr();
  if (data.get() == nullptr) return nullptr;
  if (auto* memory = data.cast_context<core::Memory>(delete_memory)) return memory;
  // DLPack, storage slices and serialisation wrap our addresses in storages of their own.
  return core::Memory::containing(data.get());
}

void notice_raw_access(const c10::Storage& storage) {
  // It fires once.
  storage.unsafeGetStorageImpl()->set_materializer([](c10::StorageImpl* impl) {
    use_on_host(c10::Storage(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(impl)),
                core::Access::kWrite);
  });
}

core::Memory* memory_behind(const at::TensorBase& tensor) {
  if (tensor.is_cpu()) return nullptr;
  const c10::Storage& storage = tensor.storage();
  core::Memory* memory = memory_of(storage);
  if (memory == nullptr || storage.unsafeGetStorageImpl()->has_materializer()) return memory;
  static std::mutex& mutex = core::make_fork_safe_mutex();
  const std::scoped_lock lock(mutex);
  memory->expose();
  if (!storage.unsafeGetStorageImpl()->has_materializer()) notice_raw_access(storage);
  return memory;
}

void use_on_host(const c10::Storage& storage, core::Access access) {
  if (core::Memory* memory = memory_of(storage)) memory->on_host(access);
}

}  // namespace torch_accel::runtime
