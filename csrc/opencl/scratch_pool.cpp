#include "opencl/scratch_pool.h"

#include <algorithm>

namespace torch_accel::opencl {
namespace {

constexpr size_t kMostIdleObjects = 256;

}  // namespace

void ScratchPool::make_room_for(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  idle_budget_bytes_ = std::max(idle_budget_bytes_, bytes);
}

ScratchPool::Loan ScratchPool::lend(Size size) {
  std::unique_ptr<Mem> mem = take_idle(size);
  if (!mem) {
    const auto& [bytes, image] = size;
    mem = image.width == 0 ? device_.buffer(bytes, nullptr) : device_.image(image, nullptr);
  }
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
  while (idle_bytes_ > idle_budget_bytes_ || idle_.size() > kMostIdleObjects) {
    idle_bytes_ -= idle_.back().size.bytes;
    idle_.pop_back();
  }
}

}  // namespace torch_accel::opencl
