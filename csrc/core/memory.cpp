#include "core/memory.h"

#include <algorithm>
#include <map>

#include "core/aligned.h"
#include "core/fork.h"
#include "core/settings.h"

namespace torch_accel::core {
namespace {

// Page alignment lets a device share the memory, but would waste most of a small allocation.
constexpr size_t kSmallestPageAligned = 4 * kPageBytes;

std::shared_ptr<void> allocate_block(size_t bytes) {
  return allocate_aligned<std::byte>(bytes,
                                     bytes < kSmallestPageAligned ? kCacheLineBytes : kPageBytes);
}

struct Registry {
  std::mutex& mutex = make_fork_safe_mutex();
  std::map<const void*, Memory*, std::greater<>> by_address;
};

// Never destroyed: tensors can outlive static destructors.
Registry& registry() {
  static auto* instance = new Registry;
  return *instance;
}

}  // namespace

Memory::Memory(size_t bytes, int device) : Memory(allocate_block(bytes), bytes, device) {}

Memory::Memory(const std::shared_ptr<void>& block, size_t bytes, int device)
    : Memory(block.get(), bytes, device, block) {}

Memory::Memory(void* address, size_t bytes, int device, std::shared_ptr<void> owner)
    : address_(static_cast<std::byte*>(address)),
      owner_(std::move(owner)),
      bytes_(bytes),
      device_(device) {
  const std::scoped_lock lock(registry().mutex);
  registry().by_address[address_] = this;
}

Memory::~Memory() {
  const std::scoped_lock lock(registry().mutex);
  registry().by_address.erase(address_);
}

Memory* Memory::containing(const void* address) {
  const std::scoped_lock lock(registry().mutex);
  const auto below = registry().by_address.lower_bound(address);
  if (below == registry().by_address.end()) return nullptr;
  Memory* memory = below->second;
  return std::less<const void*>{}(address, memory->address_ + memory->bytes_) ? memory : nullptr;
}

bool Memory::poisons() const {
  return settings().copies == Copies::kSeparate && !mirror_->shares_host_pages();
}

Side Memory::side() {
  const std::scoped_lock lock(mutex_);
  if (!mirror_) return Side::kHost;
  if (mirror_->shares_host_pages() || (host_current_ && device_current_)) return Side::kBoth;
  return host_current_ ? Side::kHost : Side::kDevice;
}

void Memory::on_host(Access access) {
  if (access != Access::kRead) version_ = next_version();
  const std::scoped_lock lock(mutex_);
  if (!mirror_) return;
  mirror_->to_host(!host_current_ && access != Access::kOverwrite);
  host_current_ = true;
  if (access == Access::kRead || !device_current_) return;
  device_current_ = false;
  if (poisons()) mirror_->fill_device(kPoison);
}

Mirror& Memory::on_device(Access access, const MirrorFactory& make_mirror) {
  if (access != Access::kRead) version_ = next_version();
  const std::scoped_lock lock(mutex_);
  if (!mirror_) {
    mirror_ = make_mirror(*this);
    if (poisons()) mirror_->fill_device(kPoison);
  }
  mirror_->to_device(!device_current_ && access != Access::kOverwrite);
  device_current_ = true;
  if (access != Access::kRead && host_current_) {
    host_current_ = false;
    if (poisons()) std::fill_n(address_, bytes_, kPoison);
  }
  return *mirror_;
}

std::shared_ptr<PackShelf> Memory::shelf() {
  const std::scoped_lock lock(mutex_);
  if (!shelf_) shelf_ = std::make_shared<PackShelf>(bytes_);
  return shelf_;
}

}  // namespace torch_accel::core
