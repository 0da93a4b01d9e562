#include "engines/scratch.h"

#include <atomic>
#include <vector>

#include "core/aligned.h"
#include "core/arithmetic.h"
#include "core/error.h"
#include "core/fork.h"
#include "core/heap.h"
#include "core/pages.h"

namespace torch_accel::engines {
namespace {

using Block = Scratch::Block;

// A run that needs more takes so long that new pages add little.
constexpr size_t kMostIdleBytes = size_t{32} << 20;

struct Pool {
  std::mutex& mutex = core::make_fork_safe_mutex();
  std::vector<Block> idle;  // The latest last, since that one is still in the caches.
  std::atomic<int64_t> users{0};
  core::HeapTrimmer heap;

  void shrink_to(size_t most_bytes) {
    size_t bytes = 0;
    for (const Block& block : idle) bytes += block.size;
    for (; bytes > most_bytes; idle.erase(idle.begin())) bytes -= idle.front().size;
  }
};

Pool& pool() {
  static auto* instance = new Pool;
  return *instance;
}

Block take_idle(size_t bytes) {
  const std::scoped_lock lock(pool().mutex);
  if (pool().idle.empty()) return {};
  Block block = std::move(pool().idle.back());
  pool().idle.pop_back();
  return block.size >= bytes ? block : Block{};
}

}  // namespace

Scratch::Scratch(size_t bytes) : block_(take_idle(bytes)) {
  if (block_.data) return;
  const size_t size = core::round_up(static_cast<int64_t>(bytes) + 1, core::kHugePageBytes);
  try {
    block_ = {core::allocate_pages(size), size};
  } catch (const std::bad_alloc&) {
    throw core::OutOfMemory("", "the values between some layers need ", bytes,
                            " bytes, which the system refuses. Use a smaller input.");
  }
}

Scratch::~Scratch() {
  const std::scoped_lock lock(pool().mutex);
  pool().idle.push_back(std::move(block_));
  pool().shrink_to(kMostIdleBytes);
}

ScratchUser::ScratchUser() { ++pool().users; }

ScratchUser::~ScratchUser() {
  pool().heap.trim_if_grown();
  if (--pool().users > 0) return;
  const std::scoped_lock lock(pool().mutex);
  pool().shrink_to(0);
}

}  // namespace torch_accel::engines
