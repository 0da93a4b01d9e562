#pragma once

#include <compare>

#include "core/settings.h"
#include "opencl/device.h"

namespace torch_accel::texture {

// The sizes that the CPU family is compiled with.
struct StagedSizes {
  int64_t lanes;         // Floats in a vector; a block of output channels is two vectors.
  int64_t strip;         // Pixels whose sums are in registers together.
  int64_t tile_pixels;   // The most pixels for one work item.
  int64_t patch_floats;  // Room for its staged input,
  int64_t sum_floats;    // and for its results.

  [[nodiscard]] int64_t block() const { return 2 * lanes; }
  auto operator<=>(const StagedSizes&) const = default;
};

// For 16 registers of 8 floats, for 32 registers of 16 floats, and for a GPU's private memory.
constexpr StagedSizes kNarrowSizes{8, 6, 256, 32768, 32768};
constexpr StagedSizes kWideSizes{16, 7, 256, 32768, 32768};
constexpr StagedSizes kCompactSizes{8, 6, 6, 512, 320};

// What all programs of a partition are built for.
struct Variant {
  std::optional<StagedSizes> staged;  // Set for the CPU family.
  bool images = false;                // Without them, every value goes in a buffer.
  bool half = false;

  [[nodiscard]] int64_t lanes() const { return staged ? staged->lanes : 4; }
  [[nodiscard]] int64_t element_bytes() const { return half ? 2 : 4; }
  // The most texels along a row, and slices, for a work item of a light kernel.
  [[nodiscard]] int64_t run_columns() const { return staged ? 512 : 1; }
  [[nodiscard]] int64_t run_slices() const { return staged ? 64 : 1; }
  auto operator<=>(const Variant&) const = default;
};

Variant variant_for(const opencl::DeviceInfo& device, const core::Settings& settings);

// Whether independent work should overlap, among launches and with the host. On a CPU runtime one
// launch already has all the cores.
bool wants_overlap(const opencl::DeviceInfo& device, const core::Settings& settings);

}  // namespace torch_accel::texture
