#include "opencl/scratch_pool.h"

#include <algorithm>

#include "core/error.h"

namespace torch_accel::opencl {
namespace {

constexpr size_t kMostIdleObjects = 256;

}  // namespace

std::shared_ptr<void> ScratchPool::make_room_for(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  return {nullptr, [this, entry = budgets_.insert(bytes)](void* /*none*/) {
            const std::scoped_lock relock(mutex_);
            budgets_.erase(entry);
            shrink_to(*budgets_.rbegin());
          }};
}

std::unique_ptr<Mem> ScratchPool::allocate(Size size) {
  const auto attempt = [&] {
    return size.image.width == 0 ? device_.buffer(size.bytes, nullptr)
                                 : device_.image(size.image, nullptr);
  };
  try {
    return attempt();
  } catch (const core::Error&) {
    // The idle objects may be what has filled the device.
    const std::scoped_lock lock(mutex_);
    shrink_to(0);
  }
  return attempt();
}

ScratchPool::Loan ScratchPool::lend(Size size) {
  std::unique_ptr<Mem> mem = take_idle(size);
  if (!mem) mem = allocate(size);
  return {mem.release(), [this, size](Mem* lent) { take_back(size, std::unique_ptr<Mem>(lent)); }};
}

std::unique_ptr<Mem> ScratchPool::take_idle(Size size) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(idle_, size, &Idle::size);
  if (found == idle_.end()) return nullptr;
  std::unique_ptr<Mem> mem = std::move(found->mem);
  idle_.erase(found);
  idle_bytes_ -= size.bytes;
  return mem;
}

void ScratchPool::take_back(Size size, std::unique_ptr<Mem> mem) {
  const std::scoped_lock lock(mutex_);
  idle_.push_front({size, std::move(mem)});
  idle_bytes_ += size.bytes;
  shrink_to(*budgets_.rbegin());
}

void ScratchPool::shrink_to(int64_t bytes) {
  while (idle_bytes_ > bytes || idle_.size() > kMostIdleObjects) {
    idle_bytes_ -= idle_.back().size.bytes;
    idle_.pop_back();
  }
}

}  // namespace torch_accel::opencl
