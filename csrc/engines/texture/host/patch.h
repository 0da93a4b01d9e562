#pragma once

#include "engines/texture/host/kernels.h"

namespace torch_accel::texture::host {

// One axis of a patch. It holds all the positions that a tile's windows span, or, if that is less,
// a run of positions for each tap.
struct PatchAxis {
  PatchAxis(const graph::Window& window, size_t axis, int64_t outputs, bool must_adjoin = false)
      : stride(window.stride[axis]), dilation(window.dilation[axis]), pad(window.pad_before[axis]) {
    const int64_t span = window.span(axis, outputs);
    const bool is_by_tap = window.size[axis] * outputs < span || (must_adjoin && stride > 1);
    runs = is_by_tap ? window.size[axis] : 1;
    length = is_by_tap ? outputs : span;
    step = is_by_tap ? stride : 1;
    output_pitch = is_by_tap ? 1 : stride;
    tap_pitch = is_by_tap ? outputs : dilation;
  }

  [[nodiscard]] int64_t extent() const { return runs * length; }

  int64_t stride, dilation, pad;
  int64_t runs, length;
  int64_t step;                     // Between the input positions of a run.
  int64_t output_pitch, tap_pitch;  // In positions of the patch.
};

// The inputs of a tile of a conv's outputs, copied with their padding into one thread's memory.
// Every tap is then at a fixed offset from its window's corner.
class Patch {
 public:
  // In the last, the inputs of neighbouring outputs are neighbours whatever the stride.
  enum class Layout : uint8_t { kInterleaved, kPlanes, kPlanesInRuns };

  Patch(const graph::Window& window, const Axes& tile, int64_t channels = 1,
        Layout layout = Layout::kInterleaved)
      : window_(window),
        tile_(tile),
        axes_{{{window, 0, tile[kRow]},
               {window, 1, tile[kColumn], layout == Layout::kPlanesInRuns}}} {
    const Axes shape{tile[kBatch], channels, axes_[0].extent(), axes_[1].extent()};
    whole_ = Image::interleaved(nullptr, shape, channels);
    if (layout != Layout::kInterleaved)
      whole_ = Image::planar(nullptr, shape, plane_pitch(pixels()));
  }

  [[nodiscard]] int64_t floats() const {
    return std::max(core::product(whole_.shape), whole_.shape[kChannel] * whole_.strides[kChannel]);
  }
  [[nodiscard]] int64_t pixels() const { return whole_.pixels(); }
  // For each input channel, of each tap.
  [[nodiscard]] std::vector<int32_t> offsets(int64_t inputs) const;
  // With a pixel for each of the tile's outputs.
  [[nodiscard]] Image corners(float* memory, const Axes& tile) const;

  // Zeroes what lies outside `x`, which has the tile's images. Staging leaves that part alone.
  void pad(const Machine& machine, const Image& x, const Box& tile, float* memory) const;

  // Calls `make(from, to)` for each part that lies within `x`. `to` has the first `channels`.
  template <typename Make>
  void stage(const Image& x, const Box& tile, float* memory, int64_t channels, Make make) const {
    const Image patch = image_of(tile, memory).channels({0, channels});
    each_run(x, tile, [&](const Run& rows, const Run& columns) {
      const Image inside = part_of(patch, rows.inside, columns.inside);
      if (inside.pixels() == 0) return;
      make(x.along(kRow, rows.first_input, rows.inside.size(), axes_[0].step)
               .along(kColumn, columns.first_input, columns.inside.size(), axes_[1].step),
           inside);
    });
  }

 private:
  struct Run {
    Range all, inside;    // Positions of the patch.
    int64_t first_input;  // Of those inside.
  };

  [[nodiscard]] Run run_of(size_t axis, int64_t index, const Box& tile, int64_t inputs) const;
  template <typename Visit>
  void each_run(const Image& x, const Box& tile, Visit visit) const {
    for (int64_t i = 0; i < axes_[0].runs; ++i) {
      const Run rows = run_of(0, i, tile, x.shape[kRow]);
      for (int64_t j = 0; j < axes_[1].runs; ++j) visit(rows, run_of(1, j, tile, x.shape[kColumn]));
    }
  }
  [[nodiscard]] Image image_of(const Box& tile, float* memory) const {
    Image image = whole_.along(kBatch, 0, tile.shape[kBatch]);
    image.data = memory;
    return image;
  }
  static Image part_of(const Image& patch, Range down, Range across) {
    return patch.along(kRow, down.first, down.size()).along(kColumn, across.first, across.size());
  }

  graph::Window window_;
  Axes tile_;
  std::array<PatchAxis, 2> axes_;
  Image whole_;
};

}  // namespace torch_accel::texture::host
