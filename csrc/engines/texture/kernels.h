#pragma once

#include "engines/texture/conv_choice.h"
#include "opencl/program_cache.h"
#include "opencl/scratch_pool.h"

namespace torch_accel::texture {

// A file in kernels/, as embedded by the build.
std::string_view kernel_source(std::string_view file);

// The programs of one variant on one device, and the memory that their partitions share.
class Kernels {
 public:
  Kernels(opencl::Device& device, const Variant& variant, core::DiskCache cache);

  [[nodiscard]] opencl::Device& device() const { return device_; }
  [[nodiscard]] const Variant& variant() const { return variant_; }
  [[nodiscard]] const core::DiskCache& cache() const { return programs_.cache(); }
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
  opencl::Program& program(const std::vector<std::string>& files, const std::string& options,
                           bool all_functions);

  opencl::Device& device_;
  Variant variant_;
  opencl::Programs programs_;
  opencl::ScratchPool pool_;
  std::unique_ptr<opencl::Mem> unused_source_;
  std::unique_ptr<opencl::Mem> unused_destination_;
};

}  // namespace torch_accel::texture
