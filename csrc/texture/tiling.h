#pragma once

#include <optional>

#include "graph/ir.h"
#include "opencl/device.h"
#include "texture/kernels/arguments.h"

namespace torch_accel::texture {

// The sizes that the kernels are compiled with.
struct Blocking {
  int64_t lanes;           // Floats in a vector; a block of output channels is two vectors.
  int64_t strip;           // Pixels whose sums are in registers together.
  int64_t tile_pixels;     // The most pixels for one work item; a multiple of `strip`.
  int64_t tile_sums;       // The most pixels x blocks for one work item.
  int64_t patch_floats;    // Room for the staged input.
  int64_t run_length;      // The most texels for one work item of the other kernels.
  int64_t items_per_unit;  // Work items that a compute unit runs at once.

  [[nodiscard]] int64_t block_channels() const { return 2 * lanes; }
};

// 16 registers of 8 floats, 32 registers of 16 floats, and little private memory.
constexpr Blocking kNarrowCpuBlocking{8, 6, 120, 2048, 16384, 4096, 1};
constexpr Blocking kWideCpuBlocking{16, 7, 112, 1024, 16384, 4096, 1};
constexpr Blocking kGpuBlocking{4, 4, 4, 4, 512, 1, 64};

Blocking blocking_for(const opencl::DeviceInfo& device);

// How many input channels to stage at a time, or nothing if one window overflows the patch. It
// does not depend on the image's size, so that one packed filter serves all sizes.
std::optional<int64_t> choose_chunk(const Blocking& blocking, const graph::Window& window,
                                    int64_t input_channels);

struct ConvProblem {
  graph::Window window;
  int64_t input_channels;
  graph::Shape output;
  bool reads_image;
};

// The tile with the least estimated time. The problem's window must have a chunk.
arguments::ConvTile choose_tile(const Blocking& blocking, int64_t compute_units,
                                const ConvProblem& problem);

int64_t conv_work_items(const Blocking& blocking, const graph::Shape& output,
                        const arguments::ConvTile& tile);

}  // namespace torch_accel::texture
