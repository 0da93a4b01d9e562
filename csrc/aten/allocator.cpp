#include "aten/allocator.h"

#include <c10/core/CachingDeviceAllocator.h>

#include <array>
#include <atomic>

#include "aten/backend.h"
#include "core/settings.h"

namespace torch_accel::aten {
namespace {

struct Usage {
  std::atomic<int64_t> bytes{0};
  std::atomic<int64_t> peak{0};
};

std::array<Usage, core::kMaxDevices> usage;

void delete_memory(void* context) {
  const std::unique_ptr<core::Memory> memory(static_cast<core::Memory*>(context));
  if (memory->device() == core::Memory::kHost) return;
  usage.at(memory->device()).bytes -= static_cast<int64_t>(memory->bytes());
}

c10::DataPtr wrap(std::unique_ptr<core::Memory> memory) {
  c10::Device device(c10::kCPU);
  if (memory->device() != core::Memory::kHost) {
    device = accel_device(memory->device());
    auto& [bytes, peak] = usage.at(memory->device());
    const int64_t now = bytes += static_cast<int64_t>(memory->bytes());
    int64_t seen = peak;
    while (seen < now && !peak.compare_exchange_weak(seen, now)) {
    }
  }
  void* address = memory->address();
  return {address, memory.release(), delete_memory, device};
}

c10::DataPtr allocate_on(int device, size_t bytes) {
  try {
    return wrap(std::make_unique<core::Memory>(bytes, device));
  } catch (const std::bad_alloc&) {
    TORCH_CHECK_WITH(OutOfMemoryError, false, "torch_accel: cannot allocate ", bytes,
                     " bytes: accel tensors live in host memory, which is used up. Free other "
                     "tensors or use a smaller one.");
  }
}

class DeviceAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, accel_device(current_device())};
    return allocate_on(current_device(), bytes);
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    if (auto* source = core::Memory::containing(from)) source->on_host(core::Access::kRead);
    if (auto* target = core::Memory::containing(to)) target->on_host(core::Access::kWrite);
    default_copy_data(to, from, bytes);
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override { release_dead_packs(); }
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    c10::CachingDeviceAllocator::DeviceStats stats;
    auto& total = stats.allocated_bytes.front();
    total.current = usage.at(device).bytes;
    total.peak = usage.at(device).peak;
    stats.reserved_bytes.front() = total;
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex /*device*/) override {}
  void resetPeakStats(c10::DeviceIndex device) override {
    usage.at(device).peak = usage.at(device).bytes.load();
  }
};

class PinnedAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override { return allocate_on(core::Memory::kHost, bytes); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

// Never destroyed: tensors can outlive static destructors.
c10::Allocator* device_allocator() {
  static auto* allocator = new DeviceAllocator;
  return allocator;
}

c10::Allocator* pinned_allocator() {
  static auto* allocator = new PinnedAllocator;
  return allocator;
}

c10::DataPtr adopt(c10::DataPtr host, size_t bytes, c10::Device device) {
  if (bytes == 0) return {nullptr, device};
  void* address = host.get();
  return wrap(std::make_unique<core::Memory>(address, bytes, device.index(),
                                             std::make_shared<c10::DataPtr>(std::move(host))));
}

core::Memory* memory_of(const c10::Storage& storage) {
  const c10::DataPtr& data = storage.data_ptr();
  if (data.get() == nullptr) return nullptr;
  if (auto* memory = data.cast_context<core::Memory>(delete_memory)) return memory;
  // DLPack, storage slices and serialisation wrap our addresses in storages of their own.
  return core::Memory::containing(data.get());
}

void use_on_host(const c10::Storage& storage, core::Access access) {
  if (core::Memory* memory = memory_of(storage)) memory->on_host(access);
}

}  // namespace torch_accel::aten
