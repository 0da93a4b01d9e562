#pragma once

#include <cstdint>
#include <filesystem>

namespace torch_accel::core {

// In bytes. Cached files count as available, since Linux can drop them.
struct Headroom {
  int64_t available;
  int64_t total;
};

// Of the machine, or of this process's control groups where they are tighter. `root` is for tests.
Headroom memory_headroom(const std::filesystem::path& root = "/");

}  // namespace torch_accel::core
