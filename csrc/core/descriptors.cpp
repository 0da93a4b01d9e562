#include "core/descriptors.h"

#include <filesystem>

namespace torch_accel::core {

bool has_descriptor(const std::function<bool(int)>& test) {
  try {
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      if (test(std::stoi(entry.path().filename()))) return true;
    }
    return false;
  } catch (const std::filesystem::filesystem_error&) {
    return true;
  }
}

}  // namespace torch_accel::core
