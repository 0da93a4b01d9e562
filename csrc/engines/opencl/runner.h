#pragma once

#include "engines/opencl/array.h"
#include "graph/frame.h"
#include "opencl/device.h"

namespace torch_accel::opencl::ops {

// A file in kernels/, as embedded by the build.
std::string_view kernel_source(std::string_view file);

struct Kernel {
  const char* file;
  const char* name;
  bool is_whole = false;  // Whether it computes in long instead of float.
};

// What a command does with one of its arrays. The copies that it needs, and its order among the
// commands of other streams, follow from these.
struct Use {
  const Array* array;
  core::Access access;
};

inline Use reads(const Array& array) { return {&array, core::Access::kRead}; }
inline Use updates(const Array& array) { return {&array, core::Access::kWrite}; }
// Every element, without reading any.
Use writes(const Array& array);

// Whether it has the host's cores and memory, and is not meant to pose as a GPU.
bool is_the_host(const Device& device);

// Enqueues the kernels of one op on this thread's current stream.
class Runner {
 public:
  // The sizes that the kernels are built with.
  struct Family {
    bool is_gpu_shaped;
    int lanes;
    int strip;      // The columns of a product that a work item has,
    int tile_rows;  // the rows that it sums at once,
    int stretch;    // and how deep it goes before it stores them.
  };

  // Throws core::Error without OpenCL.
  explicit Runner(int device, graph::Profiler* profiler = nullptr);

  [[nodiscard]] int device_index() const { return index_; }
  [[nodiscard]] const DeviceInfo& info() const { return device_.info(); }
  [[nodiscard]] const Family& family() const { return family_; }
  [[nodiscard]] Device& queue() const { return queue_; }
  [[nodiscard]] int64_t commands() const { return commands_; }

  // Throws Unable if the device allows no such buffer.
  void require_room(int64_t bytes) const;
  // Throws Unable if the device cannot loop so often in one work item.
  void require_loops(int64_t turns) const;
  // Row-major and blank.
  [[nodiscard]] Array scratch(const Shape& sizes, Type type = Type::kFloat) const;
  // As ints. There must be some.
  [[nodiscard]] Array upload(std::span<const std::byte> bytes) const;
  // Takes its memory on the device now. An op that writes its arguments in several commands must
  // not run out of memory between them.
  void bring(const Array& array) const;

  // How many of `steps` a work item should take: one on a GPU, and many on a CPU.
  [[nodiscard]] int64_t span_for(int64_t steps) const;
  // The kernel takes a buffer for each use, and then `parameters`.
  void launch(const Kernel& kernel, Triple items, std::span<const Use> uses, Argument parameters);
  // For a library's command, which `enqueue` makes with a buffer for each use.
  void run(const char* name, std::span<const Use> uses,
           const std::function<void(std::span<const Mem* const>)>& enqueue);

 private:
  [[nodiscard]] Grid grid_for(Triple items) const;

  int index_;
  Device& device_;
  int stream_;
  Device& queue_;
  const Family& family_;
  graph::Profiler* profiler_;
  int64_t commands_ = 0;
};

arguments::Operand operand_of(const Array& array, bool is_whole = false);

}  // namespace torch_accel::opencl::ops
