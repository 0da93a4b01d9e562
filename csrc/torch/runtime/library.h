#pragma once

#include <torch/library.h>

namespace torch_accel::aten {

// A place to register kernels for `key`, for the life of the process. Registration happens on
// request and not at load time, because the device is optional.
inline torch::Library& kernels_for(c10::DispatchKey key, const char* space = "aten") {
  return *new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

}  // namespace torch_accel::aten
