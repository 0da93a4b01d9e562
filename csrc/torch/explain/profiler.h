#pragma once

#include "graph/frame.h"

namespace torch_accel::aten {

// Gives torch.profiler a track for the device's kernels.
void register_device_profiler();

// Null unless torch.profiler is watching this thread.
graph::Profiler* active_profiler();

// Shows `run` in the profile as a range of the host's time.
void profile_range(const std::string& name, const std::function<void()>& run);

}  // namespace torch_accel::aten
