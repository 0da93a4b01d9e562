#pragma once

#include <memory>

#include "core/fork.h"
#include "opencl/api.h"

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

}  // namespace torch_accel::opencl
