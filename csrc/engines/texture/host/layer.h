#pragma once

#include "engines/texture/host/patch.h"
#include "engines/texture/host/task.h"

namespace torch_accel::texture::host {

// The address of each pixel of the image that it was last asked about.
class PixelList {
 public:
  // Null for an image without data.
  float* const* of(const Image& image, const Machine& machine);

 private:
  Image listed_;
  std::array<float*, kMostProductPixels + kSpareAddresses> addresses_;
};

// One conv command, multiplied directly from inputs that have no padding left to them.
class Layer {
 public:
  // `offsets` are from a window's corner to what each weight meets. A tile has up to `pixels`.
  Layer(const Command& command, const Machine& machine, std::vector<int32_t> offsets,
        int64_t pixels, Bench& bench);
  // Of a 1x1 conv that reads an interleaved image.
  static Layer pointwise(const Command& command, const Machine& machine, int64_t pixels,
                         Bench& bench);

  [[nodiscard]] std::span<const Panel> panels() const { return panels_; }
  [[nodiscard]] Range channels_of(Range panels) const {
    return {panels_[panels.first].channels.first, panels_[panels.end - 1].channels.end};
  }

  struct Tile {
    Image corners;
    int64_t first_input;  // The channel that `corners` starts at.
    Image addend;         // Like `y`, or empty.
    Image y;
    int64_t first_output;  // The channel that those two start at.
  };
  // A caller that runs a tile panel by panel keeps these between the calls.
  struct Lists {
    PixelList corners, addend, y;
  };
  void run(const Weights& weights, Range panels, const Tile& tile, Lists& lists,
           float* scratch) const;

 private:
  const Command& command_;
  const Machine& machine_;
  std::vector<Panel> panels_;
  std::vector<int32_t> offsets_;
  bool is_contiguous_;
  int64_t sums_at_ = 0;
};

}  // namespace torch_accel::texture::host
