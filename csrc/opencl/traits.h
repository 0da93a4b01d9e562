#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string>

namespace torch_accel::opencl {

using Triple = std::array<int64_t, 3>;

// What no query tells about a device. Most figures follow TFLite's GPU delegate.
struct Traits {
  bool prefers_images = false;
  bool prefers_weights_in_images = true;  // Where images are used at all.
  Triple work_group{8, 2, 1};
  int64_t wave = 32;               // Work items that run in step.
  int64_t launches_per_flush = 0;  // Some drivers stall on a long queue. Zero for no flushes.
  // Roughly, the floats that a compute unit works on at once. Vendors count their units
  // differently.
  int64_t lanes_per_unit = 32;
  bool can_profile = true;  // Some drivers give wrong event times, and some hang.
};

// Where a driver breaks the specification.
struct Faults {
  static constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

  // In Rusticl 22.3, clFinish does not wait for commands that have been flushed.
  bool finishes_early = false;
  // Of all loops of a work item together. After that, llvmpipe silently leaves each loop.
  int64_t most_loop_turns = kNoLimit;
};

// From CL_PLATFORM_NAME and CL_DEVICE_NAME.
Faults faults_of(const std::string& platform, const std::string& name);

// From CL_DEVICE_VENDOR, CL_DEVICE_NAME and CL_DEVICE_VERSION.
Traits gpu_traits(const std::string& vendor, const std::string& name, const std::string& version);

// `group`, with its longest side halved until it has at most `limit` items.
Triple group_within(Triple group, int64_t limit);

}  // namespace torch_accel::opencl
