#pragma once

#include "core/counters.h"
#include "opencl/device.h"

namespace torch_accel::opencl {

// Blocking copies that show in the counters.

inline void upload(Device& device, Mem& buffer, std::span<const std::byte> from) {
  device.write(buffer, from);
  core::count(core::Counter::kBytesToDevice, std::ssize(from));
}

inline void download(Device& device, const Mem& buffer, std::span<std::byte> to) {
  device.read(buffer, to);
  core::count(core::Counter::kBytesToHost, std::ssize(to));
}

}  // namespace torch_accel::opencl
