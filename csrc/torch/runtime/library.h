#pragma once

#include <torch/library.h>

namespace torch_accel::runtime {

// A place to register kernels for `key`, for the life of the process. Registration happens on
// request and not at load time, because the device is optional.
inline torch::Library& kernels_for(c10::DispatchKey key, const char* space = "aten") {
  return *new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

// Registering over an existing kernel is what we mean, but PyTorch warns about it.
class QuietOverrides final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& /*warning*/) override {}

 private:
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

}  // namespace torch_accel::runtime
