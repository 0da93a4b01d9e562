#pragma once

#include <filesystem>

namespace torch_accel::opencl {

// Whether there is a GPU's device file in `devices`, and `vendors` does not show that all runtimes
// are for CPUs. Asking OpenCL itself would load those runtimes too.
bool has_signs_of_a_gpu(const std::filesystem::path& devices, const std::filesystem::path& vendors);

// The same for this machine.
bool may_have_a_gpu();

}  // namespace torch_accel::opencl
