#pragma once

#include <filesystem>

namespace torch_accel::opencl {

// Whether there is a GPU's device file in `devices`, and there may be a runtime for it besides
// those for CPUs that `vendors` lists. Asking OpenCL itself would load those runtimes too.
bool has_signs_of_a_gpu(const std::filesystem::path& devices, const std::filesystem::path& vendors,
                        bool list_is_final);

// The same for this machine.
bool may_have_a_gpu();

}  // namespace torch_accel::opencl
