#include "core/error.h"
#include "opencl/driver.h"

namespace torch_accel::opencl {

std::vector<FoundDevice> find_devices() {
  throw core::Error(
      "this build has no OpenCL support, because the headers were missing. Install them and a "
      "runtime (Debian: apt install opencl-headers pocl-opencl-icd), then reinstall torch_accel.");
}

}  // namespace torch_accel::opencl
