#pragma once

#include "core/disk_cache.h"
#include "opencl/device.h"
#include "opencl/scratch_pool.h"
#include "texture/scope.h"
#include "texture/tiling.h"

namespace torch_accel::texture {

// The files in kernels/, joined by the build.
extern const char* const kKernelSource;

// A value in an image or a buffer.
struct Texture {
  arguments::Texels texels{};
  opencl::ScratchPool::Loan mem;
};

// The engine's one program, built for a device.
class Kernels {
 public:
  // Without `images`, every value goes in a buffer. Throws core::Error if the build fails.
  Kernels(opencl::Device& device, const Blocking& blocking, bool images,
          const core::DiskCache& cache);

  [[nodiscard]] opencl::Device& device() const { return device_; }
  [[nodiscard]] const Blocking& blocking() const { return blocking_; }
  [[nodiscard]] opencl::ScratchPool& pool() { return pool_; }

  [[nodiscard]] Scope scope_for(const graph::Shape& shape) const;
  Texture borrow(const graph::Shape& shape);

 private:
  friend class Launch;

  opencl::Device& device_;
  Blocking blocking_;
  bool images_;
  std::unique_ptr<opencl::Program> program_;
  opencl::ScratchPool pool_;
  // Stand-ins for the image arguments of values in buffers.
  std::unique_ptr<opencl::Mem> unused_source_;
  std::unique_ptr<opencl::Mem> unused_destination_;
};

// Collects one kernel's arguments, in the order of its parameters. They must outlive `enqueue`.
class Launch {
 public:
  Launch(Kernels& kernels, const char* name) : kernels_(kernels), name_(name) {}

  Launch& source(const Texture& texture) { return add(texture, kernels_.unused_source_.get()); }
  Launch& destination(const Texture& texture) {
    return add(texture, kernels_.unused_destination_.get());
  }
  Launch& buffer(const opencl::Mem* mem) {
    arguments_.emplace_back(mem);
    return *this;
  }
  template <typename Plain>
  Launch& value(const Plain& plain) {
    arguments_.push_back(opencl::by_value(plain));
    return *this;
  }

  void enqueue(int64_t items);
  // With a work item for each run of `texels`; see `own_run` in texels.cl.
  void enqueue_runs(const arguments::Texels& texels);

 private:
  Launch& add(const Texture& texture, const opencl::Mem* unused_image);

  Kernels& kernels_;
  const char* name_;
  std::vector<opencl::Argument> arguments_;
  bool has_image_ = false;
};

}  // namespace torch_accel::texture
