#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

// The two 16-bit float formats, as their bits. Narrowing rounds to nearest even.

namespace torch_accel::core {

// From here on, a float rounds to half's infinity.
constexpr float kHalfOverflow = 65520;

inline float from_half(uint16_t half) {
  const uint32_t magnitude = half & 0x7fffU;
  uint32_t bits = (magnitude << 13) + ((magnitude >= 0x7c00 ? 224U : 112U) << 23);
  if (magnitude < 0x400) bits = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(bits | (half & 0x8000U) << 16);
}

inline uint16_t to_half(float value) {
  const float magnitude = std::abs(value);
  const auto bits = std::bit_cast<uint32_t>(magnitude);
  uint32_t half = (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  // Beside 0.5, a float's last place is that of a subnormal half.
  if (magnitude < 0x1p-14F) half = std::bit_cast<uint32_t>(magnitude + 0.5F) & 0xffff;
  if (!(magnitude < kHalfOverflow)) half = std::isnan(value) ? 0x7e00 : 0x7c00;
  return half | (std::bit_cast<uint32_t>(value) >> 16 & 0x8000);
}

inline float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace torch_accel::core
