#pragma once

#include <cstdint>
#include <string_view>

namespace torch_accel::core {

inline uint64_t hash_bytes(const void* data, size_t bytes) {
  return std::hash<std::string_view>{}({static_cast<const char*>(data), bytes});
}

}  // namespace torch_accel::core
