#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "core/settings.h"
#include "core/text.h"
#include "opencl/traits.h"

namespace torch_accel::opencl {

struct DeviceInfo {
  std::string name;
  std::string driver;  // The platform's, the device's and the driver's versions.
  bool is_gpu = false;
  bool is_cpu = false;
  bool is_discrete = false;         // A GPU with memory of its own.
  bool is_too_old = false;          // Before OpenCL 1.2, as Mesa's Clover is.
  bool can_round_division = false;  // Correctly, and square roots too, if the build asks for it.
  // Whether a buffer over page-aligned host memory is free of copies.
  bool shares_host_pages = false;
  bool has_out_of_order_queues = false;
  // In texels; zero without image support.
  int64_t max_image_width = 0;
  int64_t max_image_height = 0;
  int64_t max_allocation_bytes = 0;
  int64_t memory_bytes = 0;
  int64_t compute_units = 1;
  int64_t float_lanes = 1;
  Traits traits;
  Faults faults;

  // A work item of the CPU family does much, and so loops for long.
  [[nodiscard]] bool can_run_cpu_kernels() const {
    return faults.most_loop_turns == Faults::kNoLimit;
  }
  [[nodiscard]] bool gets_cpu_kernels(core::KernelFamily asked) const {
    using enum core::KernelFamily;
    return can_run_cpu_kernels() && (asked == kAuto ? is_cpu : asked == kCpu);
  }
  // For a kernel whose loops turn so often in one work item, at most.
  [[nodiscard]] std::optional<std::string> why_not_loop(int64_t turns) const {
    if (turns <= faults.most_loop_turns) return std::nullopt;
    return core::concat("its kernel may loop ", turns, " times, and ", name, " stops after ",
                        faults.most_loop_turns);
  }
};

// Owners of a driver's objects. Only the device that made one may be given it.
struct Mem {
  virtual ~Mem() = default;
  // The cl_mem, for libraries.
  [[nodiscard]] virtual void* driver_handle() const { return nullptr; }
};
struct Program {
  virtual ~Program() = default;
};

// A kernel argument: a buffer or an image (null is a null buffer), or a value's bytes.
using Argument = std::variant<const Mem*, std::span<const std::byte>>;

template <typename Plain>
Argument by_value(const Plain& value) {
  static_assert(std::is_trivially_copyable_v<Plain>);
  return std::as_bytes(std::span(&value, 1));
}

enum class Wait : uint8_t { kNo, kYes };

struct ImageFormat {
  int64_t width = 0;  // In RGBA texels.
  int64_t height = 0;
  bool half = false;

  [[nodiscard]] int64_t bytes() const { return width * height * (half ? 8 : 16); }
  bool operator==(const ImageFormat&) const = default;
};

// At least `items` work items; the kernel must ignore any more. A group that is too large for the
// kernel is made smaller.
struct Grid {
  Triple items{1, 1, 1};
  Triple group{1, 1, 1};
};

class Launcher {
 public:
  virtual ~Launcher() = default;
  virtual void launch(Program& program, const std::string& kernel, const Grid& grid,
                      std::span<const Argument> arguments) = 0;
};

// Launches that may overlap. They follow what the device's queue held when the batch was made, and
// whatever is enqueued after it has closed, or died, follows them.
class Batch : public Launcher {
 public:
  // Waits for none of them.
  virtual void close() = 0;
};

// A point in a queue.
class Mark {
 public:
  using Clock = std::chrono::steady_clock;

  virtual ~Mark() = default;
  [[nodiscard]] virtual bool is_reached() const = 0;
  virtual void wait() const = 0;
  // When a timed one was reached. It waits for that.
  [[nodiscard]] virtual Clock::time_point time() const = 0;
};

constexpr int kStreamCount = 32;

// One stream of an OpenCL device: its context and an in-order queue, shared by all threads. A
// driver's failure is a core::Error that names the call. If that is for want of memory, the idle
// memory has been released and the call has been repeated.
class Device : public Launcher {
 public:
  [[nodiscard]] virtual const DeviceInfo& info() const = 0;

  // With `host`, the buffer uses that memory.
  virtual std::unique_ptr<Mem> buffer(size_t bytes, void* host) = 0;
  // With `contents`, the image starts as a copy of them.
  virtual std::unique_ptr<Mem> image(const ImageFormat& format, const void* contents) = 0;

  // Without waiting, the host's memory must stay as it is until `finish`.
  virtual void write(Mem& buffer, std::span<const std::byte> from, Wait wait) = 0;
  virtual void read(const Mem& buffer, std::span<std::byte> to, Wait wait, size_t offset) = 0;
  virtual void fill(Mem& buffer, size_t bytes, std::byte value) = 0;
  // For buffers over host memory, which is valid to touch only while mapped.
  virtual void map(Mem& buffer, size_t bytes) = 0;
  virtual void unmap(Mem& buffer, void* host) = 0;

  virtual std::unique_ptr<Program> build_source(const std::string& source,
                                                const std::string& options) = 0;
  virtual std::unique_ptr<Program> build_binary(const std::string& binary,
                                                const std::string& options) = 0;
  virtual std::string binary_of(const Program& program) = 0;

  // Its i-th launch waits for those in `after[i]`, which outlives it. The device must have
  // out-of-order queues.
  virtual std::unique_ptr<Batch> batch(std::span<const std::vector<size_t>> after) = 0;
  // Makes the device start on its queue.
  virtual void flush() = 0;
  virtual void finish() = 0;

  // The same device and context with another queue, made on first need. Zero is this one. Ask only
  // stream zero for these two.
  virtual Device& stream(int index) = 0;
  virtual void finish_all_streams() = 0;
  // After what the queue holds now. On a device without a clock, making a timed one waits for it.
  virtual std::shared_ptr<Mark> mark(bool is_timed) = 0;
  // What is enqueued from now on waits for a mark of any stream.
  virtual void follow(const Mark& mark) = 0;
  virtual bool is_idle() = 0;
  // Gives the cl_command_queue to a library that enqueues.
  virtual void lend_queue(const std::function<void(void*)>& use) = 0;
};

}  // namespace torch_accel::opencl
