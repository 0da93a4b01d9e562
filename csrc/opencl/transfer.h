#pragma once

#include "core/counters.h"
#include "opencl/device.h"

namespace torch_accel::opencl {

// Copies that show in the counters.

inline void upload(Device& device, Mem& buffer, std::span<const std::byte> from,
                   Wait wait = Wait::kYes) {
  device.write(buffer, from, wait);
  core::count(core::Counter::kBytesToDevice, std::ssize(from));
}

inline void download(Device& device, const Mem& buffer, std::span<std::byte> to,
                     Wait wait = Wait::kYes, size_t offset = 0) {
  device.read(buffer, to, wait, offset);
  core::count(core::Counter::kBytesToHost, std::ssize(to));
}

}  // namespace torch_accel::opencl
