#pragma once

#include <memory>

#include "core/fork.h"
#include "opencl/api.h"
#include "opencl/device.h"

namespace torch_accel::opencl {

// A forked child leaks its parent's objects: the driver's threads and locks did not come along.
template <auto Release>
struct Releaser {
  int fork_depth = core::fork_depth();

  template <typename Handle>
  void operator()(Handle handle) const {
    if (fork_depth == core::fork_depth()) (api().*Release)(handle);
  }
};

template <typename Handle, auto Release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Release>>;

using Event = Owned<cl_event, &Api::clReleaseEvent>;

// Calls a function whose last argument receives its status.
template <typename Function, typename... Arguments>
auto create(const char* name, Function function, Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  auto* handle = function(arguments..., &status);
  check(status, name);
  return handle;
}

struct DriverMem final : Mem {
  explicit DriverMem(cl_mem created) : handle(created) {}
  [[nodiscard]] void* driver_handle() const override { return handle.get(); }

  Owned<cl_mem, &Api::clReleaseMemObject> handle;
};

inline cl_mem handle_of(const Mem& mem) { return static_cast<cl_mem>(mem.driver_handle()); }

}  // namespace torch_accel::opencl
