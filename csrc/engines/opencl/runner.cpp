#include "engines/opencl/runner.h"

#include <algorithm>
#include <bit>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/memory_pool.h"
#include "core/settings.h"
#include "opencl/devices.h"
#include "opencl/mirror.h"
#include "opencl/program_cache.h"
#include "opencl/streams.h"

namespace torch_accel::opencl::ops {
namespace {

using core::concat;

constexpr Runner::Family kCpuFamily{false, 8, 16, 6, 256};
constexpr Runner::Family kGpuFamily{true, 4, 4, 4, 4096};

// What the ops of one accel device share.
class Shared {
 public:
  explicit Shared(Device& device) : programs_(device, core::DiskCache(core::cache_folder())) {}

  static Shared& of(int index) {
    static std::array<Shared*, core::kMaxDevices> all{};
    static std::array<std::once_flag, core::kMaxDevices> made;
    std::call_once(made.at(index), [&] { all.at(index) = new Shared(device(index)); });
    return *all.at(index);
  }

  Program& program(const Kernel& kernel, const Runner::Family& family) {
    std::string key = kernel.file;
    key += {kernel.is_whole ? 'w' : 'r', family.is_gpu_shaped ? 'g' : 'c'};
    return programs_.find_or_build(key, [&] {
      // No relaxed maths: it would lose NaN and Inf.
      return Programs::Recipe{
          concat(kernel_source("arguments.h"), kernel_source("functions.h"),
                 kernel_source("values.cl"), kernel_source(kernel.file)),
          concat("-cl-std=CL1.2 -w -DWHOLE=", kernel.is_whole, " -DGPU_SHAPED=",
                 family.is_gpu_shaped, " -DLANES=", family.lanes, " -DSTRIP=", family.strip,
                 " -DTILE_ROWS=", family.tile_rows, " -DSTRETCH=", family.stretch)};
    });
  }

  // A queue starts only when it is flushed, and grows without end if the host never waits.
  void pace(Device& queue) {
    constexpr int64_t kCommandsPerFlush = 8;
    constexpr int64_t kCommandsPerWait = 512;
    const int64_t count = ++commands_;
    if (count % kCommandsPerFlush == 0) queue.flush();
    if (count % kCommandsPerWait != 0) return;
    std::shared_ptr<Mark> mark = queue.mark(false);
    {
      const std::scoped_lock lock(mutex_);
      mark.swap(last_mark_);
    }
    if (mark) mark->wait();
  }

 private:
  Programs programs_;
  std::atomic<int64_t> commands_{0};
  std::mutex mutex_;  // libstdc++ 11 has no atomic shared_ptr.
  std::shared_ptr<Mark> last_mark_;
};

const Runner::Family& family_for(const DeviceInfo& device) {
  return device.gets_cpu_kernels(core::settings().kernels) ? kCpuFamily : kGpuFamily;
}

}  // namespace

bool is_the_host(const Device& device) {
  return device.info().is_cpu && core::settings().copies != core::Copies::kSeparate;
}

Use writes(const Array& array) {
  const bool is_all =
      array.elements() * bytes_of(array.type) == static_cast<int64_t>(array.memory->bytes());
  return {&array, is_all ? core::Access::kOverwrite : core::Access::kWrite};
}

arguments::Operand operand_of(const Array& array, bool is_whole) {
  const auto bits = [&](auto number) -> int64_t {
    return is_whole ? static_cast<int64_t>(number) : std::bit_cast<int>(static_cast<float>(number));
  };
  const int64_t value = std::visit(bits, array.value);
  return {array.type, static_cast<int>(array.offset), static_cast<int>(value),
          static_cast<int>(value >> 32)};
}

Runner::Runner(int device, graph::Profiler* profiler)
    : index_(device),
      device_(opencl::device(device)),
      stream_(current_stream(device).index),
      queue_(device_.stream(stream_)),
      family_(family_for(device_.info())),
      profiler_(profiler) {}

void Runner::require_room(int64_t bytes) const {
  if (bytes <= info().max_allocation_bytes) return;
  throw Unable(concat("it needs a buffer of ", bytes, " bytes, and ", info().name, " allows ",
                      info().max_allocation_bytes));
}

void Runner::require_loops(int64_t turns) const {
  if (const auto why_not = info().why_not_loop(turns)) throw Unable(*why_not);
}

Array Runner::scratch(const Shape& sizes, Type type) const {
  double elements = 1;
  for (const int64_t size : sizes) elements *= static_cast<double>(size);
  require(elements <= kMostElements, "it needs scratch memory of 2^31 elements or more");
  const int64_t bytes = core::product(sizes) * bytes_of(type);
  require_room(bytes);
  return {type, sizes, graph::row_major(sizes), 0, core::MemoryPool::of(index_).lend(bytes)};
}

Array Runner::upload(std::span<const std::byte> bytes) const {
  Array array = scratch({std::ssize(bytes) / bytes_of(Type::kInt)}, Type::kInt);
  array.memory->on_host(core::Access::kOverwrite);
  std::ranges::copy(bytes, array.memory->address());
  return array;
}

void Runner::bring(const Array& array) const {
  if (!array.memory) return;
  buffer_of(device_, *array.memory, core::Access::kRead, stream_);
  array.memory->give_back_if_exposed();
}

int64_t Runner::span_for(int64_t steps) const {
  constexpr int64_t kItemsPerCore = 8;
  constexpr int64_t kLeastSteps = 512;
  constexpr int64_t kMostSteps = 1 << 14;
  if (family_.is_gpu_shaped) return 1;
  return std::clamp(steps / (kItemsPerCore * info().compute_units), kLeastSteps, kMostSteps);
}

Grid Runner::grid_for(Triple items) const {
  // One group size for each number of axes, since some drivers compile again for each.
  if (!family_.is_gpu_shaped) return {items, {1, 1, 1}};
  return {items, items[1] == 1 ? Triple{64, 1, 1} : Triple{16, 4, 1}};
}

void Runner::launch(const Kernel& kernel, Triple items, std::span<const Use> uses,
                    Argument parameters) {
  Program& program = Shared::of(index_).program(kernel, family_);
  run(kernel.name, uses, [&](std::span<const Mem* const> buffers) {
    std::vector<Argument> arguments(buffers.begin(), buffers.end());
    arguments.push_back(parameters);
    queue_.launch(program, kernel.name, grid_for(items), arguments);
  });
}

void Runner::run(const char* name, std::span<const Use> uses,
                 const std::function<void(std::span<const Mem* const>)>& enqueue) {
  Shared::of(index_).pace(queue_);
  std::vector<const Mem*> buffers(uses.size());
  std::vector<core::Memory*> written;
  // Reads first: memory that is overwritten gets no copy, but may be an input too.
  for (size_t i = 0; i < uses.size(); ++i) {
    const auto& [array, access] = uses[i];
    if (!array->memory) continue;
    if (access == core::Access::kRead) {
      buffers[i] = &buffer_of(device_, *array->memory, access, stream_);
    } else {
      written.push_back(array->memory.get());
    }
  }
  if (profiler_ != nullptr) queue_.finish();

  const auto locks = core::Memory::begin_device_writes(written);
  size_t prepared = 0;
  const auto submit = [&] {
    try {
      for (size_t i = 0; i < uses.size(); ++i) {
        if (!uses[i].array->memory || buffers[i] != nullptr) continue;
        buffers[i] = &buffer_of(device_, *written[prepared], uses[i].access, stream_);
        ++prepared;
      }
      enqueue(buffers);
    } catch (const core::Error&) {
      for (core::Memory* memory : std::span(written).first(prepared)) memory->cancel_device_write();
      throw;
    }
    ++commands_;
    if (profiler_ != nullptr) queue_.finish();
  };
  profiler_ == nullptr ? submit() : profiler_->time(name, submit);
  for (const Use& use : uses) {
    if (use.array->memory) use.array->memory->give_back_if_exposed();
  }
}

}  // namespace torch_accel::opencl::ops
