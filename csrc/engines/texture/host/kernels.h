#pragma once

#include "cpu/isa.h"
#include "engines/texture/host/image.h"
#include "engines/texture/program.h"

// The loops of the host target, once for each instruction set. None touches a float outside its
// images. Unless a kernel says otherwise, those are interleaved.

namespace torch_accel::texture::host {

// What a conv's sums go through while they are still in registers, around the addition of another
// image. A null array changes nothing.
struct Finish {
  const float* scales = nullptr;
  const float* shifts = nullptr;
  float least = -Epilogue::kInfinity;
  float most = Epilogue::kInfinity;
  bool is_hardswish = false;  // Instead of that clamp.
};

constexpr int64_t kMostProductPixels = 1024;
constexpr int64_t kSpareAddresses = 8;

// Some pixels of one panel of a conv's output channels. Sum i of a pixel takes the input at
// `offsets[k]` from its window's corner, times weight [k][i], for every k.
struct Product {
  int64_t pixels;
  const float* const* corners;  // By pixel, as are the next two.
  float* const* outputs;
  const float* const* addends;  // May be null.
  int64_t first_input;          // Added to each corner.
  Range channels;               // Of the outputs, the addends and `finish`.
  std::span<const int32_t> offsets;
  bool is_contiguous;    // Whether they count up by one.
  const float* weights;  // Each row fills whole vectors.
  Finish finish;
  float* sums;  // Room for all of them.
};

struct ProductKernels {
  int64_t lanes;
  int64_t panel_vectors;  // As many as suit the registers best. One more also works, up to four.
  // The address of each pixel. Up to kSpareAddresses more are written.
  void (*list_pixels)(const Image& image, float** to);
  void (*dense)(const Product&);
  // Sum i takes the input i floats further on, and may read the rest of the last vector.
  void (*depthwise)(const Product&);
};

// The same sums for a tile of a panel's channels, where the inputs and the outputs are planar.
struct PlanarProduct {
  Image corners;  // A vector may be read from any of them.
  std::span<const int32_t> offsets;
  const float* weights;
  int64_t weight_pitch;
  bool is_depthwise;  // Each channel then reads its own plane.
  Finish finish;      // Of its activations, only the clamp.
  Image y;
};

struct PlanarKernels {
  void (*multiply)(PlanarProduct product);
};

// Winograd's method makes tiles of 4x4 outputs from 6x6 inputs, with one product for each of 36
// points. A spectrum is a tile's inputs at those points.
constexpr int64_t kTileSide = 4;
constexpr int64_t kPatchSide = kTileSide + 2;
constexpr int64_t kPoints = kPatchSide * kPatchSide;

// Of one panel of a 3x3 filter.
struct FilterSurvey {
  FilterSurvey(int64_t inputs, int64_t outputs)
      : least(inputs, 1), most(inputs), largest(outputs), total(outputs), zeros(outputs) {}

  // For each input: its largest weight beside that of the output, in the outputs where this is
  // least and most.
  std::vector<float> least, most;
  std::vector<float> largest, total, zeros;  // For each output. The first two are of magnitudes.
};

// The spectra or the products of some tiles, as [chunk][point][tile][chunk's channel].
struct Spectra {
  float* data;
  int64_t point_pitch;
};

struct WinogradKernels {
  int64_t panel_vectors;
  int64_t chunk;  // The inputs whose transformed weights fit the first-level cache.
  void (*survey)(const float* weights, int64_t inputs, int64_t vectors, FilterSurvey& found);
  // Returns whether the tile is even enough. `size` is that of its outputs, and `gains` has
  // Filter's two rows.
  bool (*transform)(std::span<const float* const, kPoints> pixels, int64_t channels,
                    graph::Pair size, const float* gains, Spectra to, int64_t tile);
  // The products are one chunk, as wide as the panel. The weights are transformed on the way.
  void (*multiply)(Spectra spectra, int64_t tiles, int64_t inputs, const float* weights,
                   int64_t vectors, Spectra products);
  // `y` is the tile's part of the panel, and `addend` the same or empty.
  void (*transform_back)(Spectra products, int64_t tile, const Finish& finish, const Image& addend,
                         const Image& y);
};

// The input positions that make one output position, along one axis.
struct Taps {
  std::vector<int64_t> starts;  // In the next two, for each output and one more.
  std::vector<int64_t> positions;
  std::vector<float> weights;  // Empty if each output is a copy of one input.
};

struct LightKernels {
  // Of images in any layout.
  void (*copy)(const Image& from, const Image& to);
  // The operands may repeat a channel.
  void (*map)(graph::Mapping mapping, const Image& x, const Image& y, const Image& to);
  // These two make the box of `y`.
  void (*pool)(const arguments::Pooling& pooling, const Image& x, const Image& y, const Box& box);
  void (*resize)(const Taps& down, const Taps& across, const Image& x, const Image& y,
                 const Box& box);
  void (*normalize_pixels)(const Normalization& how, const Image& x, const Finish& finish,
                           const Image& y);
  // Over all pixels, for each channel: of the distances to `centers`, or to zero if those are null.
  void (*sum)(const Image& x, const float* centers, bool squares, float* totals);
};

const ProductKernels& product_kernels(cpu::Isa isa);
const PlanarKernels& planar_kernels(cpu::Isa isa);
const WinogradKernels& winograd_kernels(cpu::Isa isa);
const LightKernels& light_kernels(cpu::Isa isa);

// What a program is planned for.
struct Machine {
  Machine(cpu::Isa isa, int64_t thread_count)
      : products(product_kernels(isa)),
        planar(planar_kernels(isa)),
        winograd(winograd_kernels(isa)),
        light(light_kernels(isa)),
        lanes(products.lanes),
        threads(thread_count) {}

  // The floats from one pixel to the next. Pixels start on a vector, unless that wastes most of it,
  // and neighbours do not compete for one set of the cache.
  [[nodiscard]] int64_t pitch_of(int64_t channels) const {
    constexpr int64_t kLineFloats = 16;
    constexpr int64_t kAwkwardFloats = 256;
    const int64_t pitch = channels < lanes ? channels : core::round_up(channels, lanes);
    return pitch % kAwkwardFloats == 0 ? pitch + kLineFloats : pitch;
  }
  void fill(const Image& image, float value) const {
    light.copy(Image::of_channels(&value, image.shape, 0), image);
  }

  const ProductKernels& products;
  const PlanarKernels& planar;
  const WinogradKernels& winograd;
  const LightKernels& light;
  int64_t lanes;
  int64_t threads;
  int64_t cache_floats = cpu::second_cache_bytes() / int64_t{sizeof(float)};
};

}  // namespace torch_accel::texture::host
