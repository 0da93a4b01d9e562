#include "opencl/driver.h"

#include "core/error.h"
#include "opencl/api.h"
#include "opencl/driver_device.h"
#include "opencl/kept_process.h"
#include "opencl/pocl_affinity.h"

namespace torch_accel::opencl {
namespace {

template <typename Getter, typename Handle>
std::string query_text(Getter getter, Handle handle, cl_uint name) {
  size_t bytes = 0;
  check(getter(handle, name, 0, nullptr, &bytes), "an information query");
  std::string text(bytes + 1, '\0');
  check(getter(handle, name, bytes, text.data(), nullptr), "an information query");
  text.resize(text.find('\0'));
  return core::trim(text);
}

template <typename Number>
int64_t query_number(cl_device_id device, cl_device_info name) {
  Number value{};
  check(api().clGetDeviceInfo(device, name, sizeof(value), &value, nullptr), "clGetDeviceInfo");
  return static_cast<int64_t>(value);
}

DeviceInfo describe(cl_platform_id platform, cl_device_id device) {
  const auto text = [&](cl_uint name) { return query_text(api().clGetDeviceInfo, device, name); };
  DeviceInfo info;
  info.name = text(CL_DEVICE_NAME);
  info.driver = core::concat(query_text(api().clGetPlatformInfo, platform, CL_PLATFORM_VERSION),
                             "; ", text(CL_DEVICE_VERSION), "; ", text(CL_DRIVER_VERSION));
  const int64_t type = query_number<cl_device_type>(device, CL_DEVICE_TYPE);
  info.is_gpu = (type & CL_DEVICE_TYPE_GPU) != 0;
  info.is_cpu = !info.is_gpu && (type & CL_DEVICE_TYPE_CPU) != 0;
  const bool is_unified = query_number<cl_bool>(device, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0;
  info.is_discrete = info.is_gpu && !is_unified;
  const std::string version = text(CL_DEVICE_VERSION);
  info.is_too_old = version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1");
  info.can_round_division = (query_number<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG) &
                             CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  // Mali has unified memory too, but copies a buffer made over a host pointer.
  constexpr int64_t kIntel = 0x8086;
  info.shares_host_pages =
      info.is_cpu || (is_unified && query_number<cl_uint>(device, CL_DEVICE_VENDOR_ID) == kIntel);
  info.has_out_of_order_queues =
      (query_number<cl_command_queue_properties>(device, CL_DEVICE_QUEUE_PROPERTIES) &
       CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0;
  if (query_number<cl_bool>(device, CL_DEVICE_IMAGE_SUPPORT) != 0) {
    info.max_image_width = query_number<size_t>(device, CL_DEVICE_IMAGE2D_MAX_WIDTH);
    info.max_image_height = query_number<size_t>(device, CL_DEVICE_IMAGE2D_MAX_HEIGHT);
  }
  info.max_allocation_bytes = query_number<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  info.memory_bytes = query_number<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE);
  info.compute_units = query_number<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS);
  info.float_lanes = query_number<cl_uint>(device, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT);
  if (info.is_gpu) info.traits = gpu_traits(text(CL_DEVICE_VENDOR), info.name, version);
  info.faults =
      faults_of(query_text(api().clGetPlatformInfo, platform, CL_PLATFORM_NAME), info.name);
  return info;
}

}  // namespace

std::vector<FoundDevice> find_devices() {
  const ScopedPoclAffinity affinity;
  const KeptProcess kept;
  std::vector<FoundDevice> found;
  for (cl_platform_id platform : list_handles<cl_platform_id>(api().clGetPlatformIDs)) {
    const auto get_devices = [&](cl_uint room, cl_device_id* devices, cl_uint* count) {
      return api().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, room, devices, count);
    };
    for (cl_device_id device : list_handles<cl_device_id>(get_devices)) {
      const DeviceInfo info = describe(platform, device);
      const auto open = [=] {
        const KeptProcess kept_again;
        return open_driver_device(platform, device, info);
      };
      found.push_back({info, open});
    }
  }
  if (found.empty()) throw core::Error("no OpenCL runtime is installed. ", kInstallAdvice);
  return found;
}

}  // namespace torch_accel::opencl
