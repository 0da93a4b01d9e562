#include "core/memory.h"

#include <algorithm>
#include <map>
#include <thread>
#include <utility>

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

thread_local int own_host_writes = 0;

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
    : Memory(block.get(), bytes, device, block) {
  is_adopted_ = false;
}

Memory::Memory(void* address, size_t bytes, int device, std::shared_ptr<void> owner)
    : address_(static_cast<std::byte*>(address)),
      owner_(std::move(owner)),
      capacity_(bytes),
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

bool Memory::is_exposed() const {
  return is_exposed_ && (is_shared_ || settings().weights != Weights::kTrusted);
}

void Memory::look_for_raw_writes() {
  if (!watch_) watch_ = std::make_unique<WriteWatch>();
  if (watch_->is_clean(next_version())) return;
  device_current_ = false;
  const std::span all(address_, bytes());
  if (!watch_->start(all, !is_shared_)) watch_->start_comparing(all);
}

Side Memory::side() {
  const std::scoped_lock lock(mutex_);
  if (contents_ != Contents::kWritten) return Side::kBoth;
  if (!mirror_) return Side::kHost;
  if (mirror_->shares_host_pages() || (host_current_ && device_current_)) return Side::kBoth;
  return host_current_ ? Side::kHost : Side::kDevice;
}

bool Memory::is_held_by_device() {
  const std::scoped_lock lock(mutex_);
  return !host_current_;
}

void Memory::on_host(Access access) {
  if (access != Access::kRead) version_ = next_version();
  const std::scoped_lock lock(mutex_);
  const bool keeps_bytes = access != Access::kOverwrite;
  if (mirror_) mirror_->to_host(!host_current_ && keeps_bytes);
  if (contents_ == Contents::kZeros && keeps_bytes) std::fill_n(address_, bytes(), std::byte{0});
  contents_ = Contents::kWritten;
  host_current_ = true;
  if (access == Access::kRead || !device_current_) return;
  device_current_ = false;
  if (poisons()) mirror_->fill_device(kPoison);
}

Mirror& Memory::on_device(Access access, const MirrorFactory& make_mirror, int stream) {
  if (access != Access::kRead) version_ = next_version();
  const std::scoped_lock lock(mutex_);
  const bool is_fresh = contents_ != Contents::kWritten;
  const bool is_unset = !mirror_ || is_fresh;
  if (!mirror_) mirror_ = make_mirror(*this);
  if (is_unset && poisons()) mirror_->fill_device(kPoison);
  const bool keeps_bytes = access != Access::kOverwrite;
  const bool writes = access != Access::kRead || is_fresh;
  if (is_exposed() && host_current_ && !mirror_->shares_host_pages()) {
    if (writes) {
      device_current_ = false;
    } else {
      look_for_raw_writes();
    }
  }
  mirror_->to_device(stream, !device_current_ && !is_fresh && keeps_bytes, writes);
  if (contents_ == Contents::kZeros && keeps_bytes) mirror_->fill_device(std::byte{0});
  contents_ = Contents::kWritten;
  device_current_ = true;
  if (!writes) return *mirror_;
  watch_.reset();
  host_was_current_ = std::exchange(host_current_, false) && !is_fresh;
  if (poisons() && (std::exchange(host_was_current_, false) || is_fresh)) {
    mirror_->to_host(false);  // An upload may still be reading it.
    std::fill_n(address_, bytes(), kPoison);
  }
  return *mirror_;
}

void Memory::give_back_if_exposed() {
  if (is_exposed()) on_host(Access::kRead);
}

void Memory::cancel_device_write() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(host_was_current_, false)) return;
  host_current_ = true;
  device_current_ = false;
}

Memory::HostWrite Memory::begin_host_write() {
  ++host_writes_;
  ++own_host_writes;
  return HostWrite(this);
}

void Memory::EndHostWrite::operator()(Memory* memory) const {
  --memory->host_writes_;
  --own_host_writes;
}

std::vector<Memory::Lock> Memory::begin_device_writes(std::span<Memory* const> all) {
  std::vector<Lock> locks;
  const auto is_taken = [&](Memory* memory) {
    // A custom op's CPU kernel may call accel ops, and must not wait for itself.
    return locks.emplace_back(memory->mutex_, std::try_to_lock).owns_lock() &&
           (memory->host_writes_ == 0 || own_host_writes > 0);
  };
  // All or none, so that nobody waits while holding any.
  while (!std::ranges::all_of(all, is_taken)) {
    locks.clear();
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  return locks;
}

void Memory::reuse(size_t bytes) {
  if (mirror_ && mirror_->is_outdated()) mirror_.reset();
  pack_cache_.reset();
  watch_.reset();
  is_exposed_ = false;
  owners_ = 1;
  bytes_ = bytes;
  version_ = next_version();
  contents_ = Contents::kBlank;
  host_current_ = true;
  device_current_ = false;
}

bool Memory::zero_if_blank() {
  const std::scoped_lock lock(mutex_);
  if (contents_ == Contents::kWritten) return false;
  contents_ = Contents::kZeros;
  return true;
}

std::shared_ptr<PackCache> Memory::pack_cache() {
  const std::scoped_lock lock(mutex_);
  if (!pack_cache_) pack_cache_ = std::make_shared<PackCache>(bytes_);
  return pack_cache_;
}

}  // namespace torch_accel::core
