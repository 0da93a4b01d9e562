#pragma once

#include <map>
#include <mutex>

#include "core/disk_cache.h"
#include "opencl/scratch_pool.h"
#include "texture/conv_choice.h"

namespace torch_accel::texture {

// A file in kernels/, as embedded by the build.
std::string_view kernel_source(std::string_view file);

// The programs of one variant on one device, and the memory that their partitions share. A program
// is built when a plan first needs it, because each takes seconds on some runtimes.
class Kernels {
 public:
  Kernels(opencl::Device& device, const Variant& variant, core::DiskCache cache);

  [[nodiscard]] opencl::Device& device() const { return device_; }
  [[nodiscard]] const Variant& variant() const { return variant_; }
  [[nodiscard]] const core::DiskCache& cache() const { return cache_; }
  [[nodiscard]] opencl::ScratchPool& pool() { return pool_; }
  // Names the device, its driver and the variant.
  [[nodiscard]] std::string identity() const;

  // Stand-ins for the image arguments of values in buffers.
  [[nodiscard]] const opencl::Mem* unused_source() const { return unused_source_.get(); }
  [[nodiscard]] const opencl::Mem* unused_destination() const { return unused_destination_.get(); }

  // These throw core::Error if the build fails. Without `all_functions`, an epilogue can only add
  // and clamp.
  opencl::Program& light_program(std::string_view file, bool all_functions = false);
  opencl::Program& conv_program(const ConvChoice& choice, bool all_functions);

 private:
  struct Build {
    std::unique_ptr<opencl::Program> program;
    std::exception_ptr failure;  // Kept, because a failing build can take seconds.
  };

  opencl::Program& program(const std::vector<std::string>& files, const std::string& options,
                           bool all_functions);

  opencl::Device& device_;
  Variant variant_;
  core::DiskCache cache_;
  opencl::ScratchPool pool_;
  std::unique_ptr<opencl::Mem> unused_source_;
  std::unique_ptr<opencl::Mem> unused_destination_;
  std::mutex mutex_;
  std::map<std::string, Build> builds_;
};

}  // namespace torch_accel::texture
