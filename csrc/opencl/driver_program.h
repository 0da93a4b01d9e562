#pragma once

#include <map>
#include <mutex>

#include "opencl/handles.h"

namespace torch_accel::opencl {

// A built cl_program and its kernels.
class DriverProgram final : public Program {
 public:
  static std::unique_ptr<Program> from_source(cl_context context, cl_device_id device,
                                              const std::string& source,
                                              const std::string& options);
  static std::unique_ptr<Program> from_binary(cl_context context, cl_device_id device,
                                              const std::string& binary,
                                              const std::string& options);
  // Takes over `created`, and builds it.
  DriverProgram(cl_program created, cl_device_id device, const std::string& options);

  [[nodiscard]] std::string binary() const;

  // A kernel's arguments are shared state from the first clSetKernelArg to the enqueue.
  struct Prepared {
    std::unique_lock<std::mutex> lock;
    cl_kernel handle;
    int64_t largest_group;
  };
  Prepared prepare(const std::string& name, std::span<const Argument> arguments);

 private:
  struct Kernel {
    Owned<cl_kernel, &Api::clReleaseKernel> handle;
    size_t largest_group = 1;
  };

  [[nodiscard]] Kernel make_kernel(const std::string& name) const;

  Owned<cl_program, &Api::clReleaseProgram> handle_;
  cl_device_id device_;
  std::mutex mutex_;
  std::map<std::string, Kernel> kernels_;
};

}  // namespace torch_accel::opencl
