#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

namespace torch_accel::opencl {

struct DeviceInfo {
  std::string name;
  std::string driver;  // The platform's, the device's and the driver's versions.
  bool is_gpu = false;
  bool is_cpu = false;
  // Whether a buffer over page-aligned host memory is free of copies.
  bool shares_host_pages = false;
  // In texels; zero without image support.
  int64_t max_image_width = 0;
  int64_t max_image_height = 0;
  int64_t max_allocation_bytes = 0;
  int64_t compute_units = 1;
  int64_t float_lanes = 1;
};

// Owners of a driver's objects. Only the device that made one may be given it.
struct Mem {
  virtual ~Mem() = default;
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

// One OpenCL device with its context and one in-order queue, shared by all threads. A driver's
// failure is a core::Error that names the call.
class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;

  // With `host`, the buffer uses that memory.
  virtual std::unique_ptr<Mem> buffer(size_t bytes, void* host) = 0;
  // RGBA, float.
  virtual std::unique_ptr<Mem> image(int64_t width, int64_t height) = 0;

  // These two return when the copy is done.
  virtual void write(Mem& buffer, std::span<const std::byte> from) = 0;
  virtual void read(const Mem& buffer, std::span<std::byte> to) = 0;
  virtual void fill(Mem& buffer, size_t bytes, std::byte value) = 0;
  // For buffers over host memory, which is valid to touch only while mapped.
  virtual void map(Mem& buffer, size_t bytes) = 0;
  virtual void unmap(Mem& buffer, void* host) = 0;

  virtual std::unique_ptr<Program> build_source(const std::string& source,
                                                const std::string& options) = 0;
  virtual std::unique_ptr<Program> build_binary(const std::string& binary,
                                                const std::string& options) = 0;
  virtual std::string binary_of(const Program& program) = 0;

  // Enqueues at least `items` work items; the kernel must ignore any more.
  virtual void launch(Program& program, const std::string& kernel, int64_t items,
                      std::span<const Argument> arguments) = 0;
  virtual void finish() = 0;
};

}  // namespace torch_accel::opencl
