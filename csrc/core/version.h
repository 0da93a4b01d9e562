#pragma once

#include <atomic>
#include <cstdint>

namespace torch_accel::core {

// A number above all that earlier calls returned. It names one state of a storage, or a moment.
inline int64_t next_version() {
  static std::atomic<int64_t> last{0};
  return last.fetch_add(1) + 1;
}

}  // namespace torch_accel::core
