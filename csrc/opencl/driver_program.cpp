#include "opencl/driver_program.h"

#include "core/error.h"
#include "opencl/kept_process.h"

namespace torch_accel::opencl {
namespace {

void set_argument(cl_kernel kernel, cl_uint index, const Argument& argument) {
  cl_mem handle = nullptr;
  std::span<const std::byte> bytes = std::as_bytes(std::span(&handle, 1));
  if (const auto* mem = std::get_if<const Mem*>(&argument)) {
    if (*mem != nullptr) handle = handle_of(**mem);
  } else {
    bytes = std::get<std::span<const std::byte>>(argument);
  }
  check(api().clSetKernelArg(kernel, index, bytes.size(), bytes.data()), "clSetKernelArg");
}

}  // namespace

std::unique_ptr<Program> DriverProgram::from_source(cl_context context, cl_device_id device,
                                                    const std::string& source,
                                                    const std::string& options) {
  const char* text = source.c_str();
  return std::make_unique<DriverProgram>(
      create("clCreateProgramWithSource", api().clCreateProgramWithSource, context, 1U, &text,
             nullptr),
      device, options);
}

std::unique_ptr<Program> DriverProgram::from_binary(cl_context context, cl_device_id device,
                                                    const std::string& binary,
                                                    const std::string& options) {
  const size_t bytes = binary.size();
  const auto* data = reinterpret_cast<const unsigned char*>(binary.data());
  return std::make_unique<DriverProgram>(
      create("clCreateProgramWithBinary", api().clCreateProgramWithBinary, context, 1U, &device,
             &bytes, &data, nullptr),
      device, options);
}

DriverProgram::DriverProgram(cl_program created, cl_device_id device, const std::string& options)
    : handle_(created), device_(device) {
  const KeptSignalHandlers signals;
  const cl_int status =
      api().clBuildProgram(created, 1, &device, options.c_str(), nullptr, nullptr);
  if (status == CL_SUCCESS) return;
  size_t bytes = 0;
  api().clGetProgramBuildInfo(created, device, CL_PROGRAM_BUILD_LOG, 0, nullptr, &bytes);
  std::string log(bytes + 1, '\0');
  api().clGetProgramBuildInfo(created, device, CL_PROGRAM_BUILD_LOG, bytes, log.data(), nullptr);
  throw core::Error("the kernels do not build (OpenCL error ", status, "):\n", log.c_str());
}

std::string DriverProgram::binary() const {
  const auto query = [&](cl_program_info name, size_t bytes, void* into) {
    check(api().clGetProgramInfo(handle_.get(), name, bytes, into, nullptr), "clGetProgramInfo");
  };
  size_t bytes = 0;
  query(CL_PROGRAM_BINARY_SIZES, sizeof(bytes), &bytes);
  std::string binary(bytes, '\0');
  char* data = binary.data();
  query(CL_PROGRAM_BINARIES, sizeof(data), static_cast<void*>(&data));
  return binary;
}

DriverProgram::Prepared DriverProgram::prepare(const std::string& name,
                                               std::span<const Argument> arguments) {
  std::unique_lock lock(mutex_);
  Kernel& kernel = kernels_[name];
  if (!kernel.handle) kernel = make_kernel(name);
  for (cl_uint i = 0; i < arguments.size(); ++i) set_argument(kernel.handle.get(), i, arguments[i]);
  return {std::move(lock), kernel.handle.get(), static_cast<int64_t>(kernel.largest_group)};
}

DriverProgram::Kernel DriverProgram::make_kernel(const std::string& name) const {
  Kernel kernel;
  kernel.handle.reset(create("clCreateKernel", api().clCreateKernel, handle_.get(), name.c_str()));
  check(api().clGetKernelWorkGroupInfo(kernel.handle.get(), device_, CL_KERNEL_WORK_GROUP_SIZE,
                                       sizeof(size_t), &kernel.largest_group, nullptr),
        "clGetKernelWorkGroupInfo");
  return kernel;
}

}  // namespace torch_accel::opencl
