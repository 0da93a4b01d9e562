#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <span>

namespace torch_accel::core {

// For a non-negative value and a positive divisor.
constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

inline int64_t product(std::span<const int64_t> factors) {
  return std::accumulate(factors.begin(), factors.end(), int64_t{1}, std::multiplies<>());
}

}  // namespace torch_accel::core
