#include "gpu_report/survey.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "core/error.h"
#include "core/settings.h"
#include "engines/opencl/clblast.h"
#include "opencl/devices.h"
#include "opencl/driver_library.h"

namespace torch_accel::gpu_report {
namespace {

using core::concat;
using opencl::api;

// What follows the separator in the first line of the file that starts with `key`.
std::string entry_of(const char* path, std::string_view key, char separator) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    std::erase(line, '"');
    return core::trim(line.substr(line.find(separator) + 1)) + ", ";
  }
  return "";
}

// Those that steer a loader or a driver.
std::string driver_variables() {
  constexpr std::array kPrefixes{"OCL_ICD_", "OPENCL_VENDOR_PATH=",  "POCL_", "RUSTICL_",
                                 "LP_",      "CUDA_VISIBLE_DEVICES="};
  std::vector<std::string> found;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (std::ranges::any_of(kPrefixes, [&](const char* each) { return text.starts_with(each); })) {
      found.emplace_back(text);
    }
  }
  std::ranges::sort(found);
  return found.empty() ? "none" : core::join(found, " ");
}

// In the order of installed_devices().
std::vector<cl_device_id> device_handles() {
  std::vector<cl_device_id> all;
  for (cl_platform_id platform : opencl::list_handles<cl_platform_id>(api().clGetPlatformIDs)) {
    const auto own = opencl::list_handles<cl_device_id>(
        [&](auto... rest) { return api().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, rest...); });
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

// A query that fails gives nothing, or zero.
std::string text_of(cl_device_id device, cl_device_info name) {
  size_t bytes = 0;
  api().clGetDeviceInfo(device, name, 0, nullptr, &bytes);
  std::string text(bytes + 1, '\0');
  api().clGetDeviceInfo(device, name, bytes, text.data(), nullptr);
  return core::trim(text.substr(0, text.find('\0')));
}

template <typename Number>
Number number_of(cl_device_id device, cl_device_info name) {
  Number value{};
  api().clGetDeviceInfo(device, name, sizeof(value), &value, nullptr);
  return value;
}

std::string float_abilities(cl_device_id device) {
  const auto bits = number_of<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG);
  std::vector<std::string> words;
  for (const auto& [bit, name] : {std::pair(CL_FP_DENORM, "denormals"),
                                  {CL_FP_INF_NAN, "Inf and NaN"},
                                  {CL_FP_ROUND_TO_NEAREST, "rounding to nearest"},
                                  {CL_FP_FMA, "FMA"},
                                  {CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, "exact division"}}) {
    words.push_back(concat((bits & bit) != 0 ? "" : "no ", name));
  }
  return core::join(words);
}

const char* kind_of(const opencl::DeviceInfo& info) {
  if (info.is_gpu) return "GPU";
  return info.is_cpu ? "CPU" : "neither GPU nor CPU";
}

}  // namespace

Findings describe_host() {
  utsname system{};
  uname(&system);
  return {{"torch_accel", concat(TORCH_ACCEL_VERSION, ", built with ", TORCH_ACCEL_COMPILER)},
          {"System", concat(entry_of("/etc/os-release", "PRETTY_NAME", '='), system.sysname, " ",
                            system.release, ", ", system.machine)},
          {"CPU", concat(entry_of("/proc/cpuinfo", "model name", ':'),
                         std::thread::hardware_concurrency(), " threads")},
          {"Variables", driver_variables()}};
}

Findings describe_device() {
  const std::vector<opencl::DeviceInfo> all = opencl::installed_devices();
  std::vector<std::string> listed;
  for (size_t i = 0; i < all.size(); ++i) listed.push_back(concat(i, ": ", all[i].name));
  const std::string& selector = core::device_selectors().at(0);
  size_t chosen = 0;
  try {
    chosen = opencl::select_device(all, selector);
  } catch (const core::Error&) {
    throw core::Error("--device is '", selector, "', but the devices are ",
                      core::join(listed, "; "));
  }
  const opencl::DeviceInfo& info = opencl::device(0).info();
  cl_device_id device = device_handles().at(chosen);
  const bool has_images = info.max_image_width > 0;
  const bool has_clblast = opencl::ops::has_clblast();
  const auto flag = [](bool holds) { return holds ? 1.0 : 0.0; };
  return {{"Device",
           concat(info.name, " (", kind_of(info), ", ", text_of(device, CL_DEVICE_VENDOR), ")"),
           {flag(info.is_cpu), flag(has_images), flag(info.traits.prefers_images),
            flag(has_clblast), flag(info.can_run_cpu_kernels())}},
          {"Driver", info.driver},
          {"Language", concat(text_of(device, CL_DEVICE_OPENCL_C_VERSION), ", ",
                              text_of(device, CL_DEVICE_PROFILE))},
          {"Library", opencl::opened_library().name},
          {"All devices", core::join(listed, "; ")},
          {"Compute", concat(info.compute_units, " units at ",
                             number_of<cl_uint>(device, CL_DEVICE_MAX_CLOCK_FREQUENCY),
                             " MHz, work-groups of up to ",
                             number_of<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE), ", ",
                             info.has_out_of_order_queues ? "" : "no ", "out-of-order queues")},
          {"Memory", concat(info.memory_bytes >> 20, " MiB, ", info.max_allocation_bytes >> 20,
                            " MiB in one allocation, ", info.shares_host_pages ? "" : "not ",
                            "shared with the host")},
          {"Images", has_images ? concat("up to ", info.max_image_width, "x", info.max_image_height)
                                : "none"},
          {"Floats", float_abilities(device)},
          {"Defaults",
           concat(has_images && info.traits.prefers_images ? "images" : "buffers", ", ",
                  info.gets_cpu_kernels(core::KernelFamily::kAuto) ? "cpu" : "gpu", " kernels")},
          {"CLBlast", has_clblast ? "found" : "not found"},
          {"Extensions", text_of(device, CL_DEVICE_EXTENSIONS)}};
}

Abilities abilities_in(const Findings& device) {
  const std::vector<double>& flags = device.at(0).numbers;
  return {flags.at(0) != 0, flags.at(1) != 0, flags.at(2) != 0, flags.at(3) != 0, flags.at(4) != 0};
}

}  // namespace torch_accel::gpu_report
