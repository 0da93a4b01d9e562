#include "opencl/gpu_signs.h"

#include <algorithm>
#include <array>
#include <vector>

#include "core/settings.h"

namespace torch_accel::opencl {
namespace {

// Of a folder's entries; none if it cannot be read.
std::vector<std::string> names_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code failure;
  for (std::filesystem::directory_iterator entry(folder, failure), end; entry != end;
       entry.increment(failure)) {
    names.push_back(entry->path().filename());
  }
  return names;
}

bool has_any(const std::vector<std::string>& names, std::initializer_list<std::string_view> stems) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    return std::ranges::any_of(stems,
                               [&](std::string_view stem) { return name.starts_with(stem); });
  });
}

}  // namespace

bool has_signs_of_a_gpu(const std::filesystem::path& devices, const std::filesystem::path& vendors,
                        bool list_is_final) {
  // Adreno, Mali, NVIDIA, AMD, Windows' Linux subsystem, PowerVR and Vivante.
  const bool has_vendors_driver =
      has_any(names_in(devices), {"kgsl", "mali", "nvidia", "kfd", "dxg", "pvr", "galcore"});
  // Its library can be found without an ICD file.
  if (has_vendors_driver && !list_is_final) return true;
  // Or Mesa's and Intel's.
  if (!has_vendors_driver && !has_any(names_in(devices / "dri"), {"renderD"})) return false;
  const std::vector<std::string> runtimes = names_in(vendors);
  return runtimes.empty() || std::ranges::any_of(runtimes, [](const std::string& name) {
           return !has_any({name}, {"pocl", "intel64", "intel-cpu"});
         });
}

bool may_have_a_gpu() {
  static const bool found = [] {
    const std::string vendors = core::environment("OCL_ICD_VENDORS");
    return has_signs_of_a_gpu("/dev", vendors.empty() ? "/etc/OpenCL/vendors" : vendors,
                              !vendors.empty());
  }();
  return found;
}

}  // namespace torch_accel::opencl
