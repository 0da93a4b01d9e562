#include "torch/runtime/results.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>

#include <bit>
#include <deque>

#include "core/aligned.h"
#include "core/arithmetic.h"
#include "core/fork.h"
#include "torch/trace/tracer.h"

namespace torch_accel::runtime {
namespace {

constexpr int64_t kLeastBytes = int64_t{64} << 10;
constexpr int64_t kMostBytes = int64_t{4} << 20;
constexpr size_t kMostIdleBlocks = 4;

// Copy-on-write takes only memory whose deleter gets its own address, so the size stands before it.
struct alignas(core::kCacheLineBytes) Header {
  int64_t bytes;
};

struct Pool {
  std::mutex& mutex = core::make_fork_safe_mutex();
  std::deque<Header*> idle;  // The latest first.
};

Pool& pool() {
  static auto* instance = new Pool;
  return *instance;
}

void give_back(void* data) {
  std::unique_lock lock(pool().mutex);
  pool().idle.push_front(static_cast<Header*>(data) - 1);
  if (pool().idle.size() <= kMostIdleBlocks) return;
  Header* oldest = pool().idle.back();
  pool().idle.pop_back();
  lock.unlock();
  c10::GetDefaultCPUAllocator()->raw_deallocate(oldest);
}

void* take(int64_t bytes) {
  std::unique_lock lock(pool().mutex);
  const auto found = std::ranges::find(pool().idle, bytes, &Header::bytes);
  if (found != pool().idle.end()) {
    Header* header = *found;
    pool().idle.erase(found);
    return header + 1;
  }
  lock.unlock();
  return new (c10::GetDefaultCPUAllocator()->raw_allocate(sizeof(Header) + bytes)) Header{bytes} +
         1;
}

}  // namespace

at::Tensor empty_result(const graph::Value& value) {
  const c10::ScalarType dtype = trace::dtype_of(value.type);
  const int64_t bytes = value.extent() * bytes_of(value.type);
  if (bytes < kLeastBytes || bytes > kMostBytes)
    return at::detail::empty_strided_cpu(value.shape, value.strides, dtype);
  void* data =
      take(core::round_up(bytes, static_cast<int64_t>(std::bit_floor<uint64_t>(bytes) / 16)));
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes,
                       {data, data, give_back, c10::Device(c10::kCPU)}, c10::GetCPUAllocator(),
                       true);
  at::Tensor result = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU),
      c10::scalarTypeToTypeMeta(dtype));
  result.unsafeGetTensorImpl()->set_sizes_and_strides(value.shape, value.strides);
  return result;
}

}  // namespace torch_accel::runtime
