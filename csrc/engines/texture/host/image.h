#pragma once

#include <algorithm>
#include <span>

#include "engines/texture/form.h"

namespace torch_accel::texture::host {

struct Range {
  int64_t first = 0;
  int64_t end = 0;

  [[nodiscard]] int64_t size() const { return end - first; }
};

// Part `index` of `count` things that are cut into near-equal parts.
constexpr Range share_of(int64_t count, int64_t index, int64_t parts) {
  return {count * index / parts, count * (index + 1) / parts};
}

struct Box {
  Axes first{};
  Axes shape{};
};

// Floats in host memory, taken as [N, C, H, W]. A stride of zero repeats them.
struct Image {
  float* data = nullptr;
  Axes shape{1, 1, 1, 1};
  Axes strides{};

  // With each pixel's channels together, `pitch` floats from the next pixel's.
  static Image interleaved(float* data, const Axes& shape, int64_t pitch) {
    const int64_t row = shape[kColumn] * pitch;
    return {data, shape, {shape[kRow] * row, 1, row, pitch}};
  }
  // With each channel's pixels together, `pitch` floats from the next channel's.
  static Image planar(float* data, const Axes& shape, int64_t pitch) {
    return {data, shape, {shape[kRow] * shape[kColumn], pitch, shape[kColumn], 1}};
  }
  // The same numbers in every pixel, or with a `step` of zero one number everywhere.
  static Image of_channels(const float* data, const Axes& shape, int64_t step = 1) {
    return {const_cast<float*>(data), shape, {0, step, 0, 0}};
  }

  bool operator==(const Image&) const = default;

  [[nodiscard]] bool is_interleaved() const {
    return strides[kChannel] == 1 || shape[kChannel] == 1;
  }
  [[nodiscard]] bool is_planar() const { return strides[kColumn] == 1 || shape[kColumn] == 1; }
  [[nodiscard]] int64_t pixels() const { return shape[kBatch] * shape[kRow] * shape[kColumn]; }
  [[nodiscard]] float* at(int64_t n, int64_t row, int64_t column = 0) const {
    return data + n * strides[kBatch] + row * strides[kRow] + column * strides[kColumn];
  }

  [[nodiscard]] Image along(Axis axis, int64_t first, int64_t count, int64_t step = 1) const {
    Image result = *this;
    if (data != nullptr) result.data += first * strides[axis];
    result.shape[axis] = count;
    result.strides[axis] *= step;
    return result;
  }
  [[nodiscard]] Image channels(Range range) const {
    return along(kChannel, range.first, range.size());
  }
  [[nodiscard]] Image part(const Box& box) const {
    if (data == nullptr) return {};
    float* first = at(box.first[kBatch], box.first[kRow], box.first[kColumn]);
    return {first + box.first[kChannel] * strides[kChannel], box.shape, strides};
  }
  // For work that does not care which is which.
  [[nodiscard]] Image with_columns_as_channels() const {
    Image result = *this;
    std::swap(result.shape[kChannel], result.shape[kColumn]);
    std::swap(result.strides[kChannel], result.strides[kColumn]);
    return result;
  }
  // The box's pixels, with all channels.
  [[nodiscard]] Image pixels_of(Box box) const {
    box.first[kChannel] = 0;
    box.shape[kChannel] = shape[kChannel];
    return part(box);
  }
};

// An odd count of cache lines, or all planes would compete for the same sets.
constexpr int64_t plane_pitch(int64_t floats) {
  constexpr int64_t kLineFloats = 16;
  return core::round_up(floats, kLineFloats) | kLineFloats;
}

// Makes rows as long as all the images, which have the same pixels, allow.
inline void join_rows(std::span<Image* const> images) {
  const Axes& shape = images.front()->shape;
  for (const Axis outer : {kRow, kBatch}) {
    const int64_t count = shape[outer];
    const int64_t width = shape[kColumn];
    const auto goes_on = [&](const Image* image) {
      return image->strides[outer] == width * image->strides[kColumn];
    };
    if (count > 1 && width > 1 && !std::ranges::all_of(images, goes_on)) return;
    for (Image* image : images) {
      if (width == 1) image->strides[kColumn] = image->strides[outer];
      image->shape[kColumn] = count * width;
      image->shape[outer] = 1;
    }
  }
}

// A shape cut into tiles, of which the last along each axis may be smaller.
class Grid {
 public:
  Grid() = default;
  // The tiles are as even as they can be without exceeding `most`.
  Grid(const Axes& shape, const Axes& most) : shape_(shape) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      counts_[axis] = core::ceil_div(shape[axis], std::max<int64_t>(most[axis], 1));
      tile_[axis] = axis == kChannel ? std::min(most[axis], shape[axis])
                                     : core::ceil_div(shape[axis], counts_[axis]);
    }
  }

  [[nodiscard]] int64_t size() const { return core::product(counts_); }
  [[nodiscard]] const Axes& tile() const { return tile_; }
  [[nodiscard]] const Axes& counts() const { return counts_; }
  [[nodiscard]] int64_t tile_pixels() const { return tile_[kBatch] * tile_[kRow] * tile_[kColumn]; }

  [[nodiscard]] Box operator[](int64_t index) const {
    Box box{{}, tile_};
    for (const Axis axis : {kChannel, kColumn, kRow, kBatch}) {
      if (counts_[axis] == 1) continue;
      box.first[axis] = index % counts_[axis] * tile_[axis];
      box.shape[axis] = std::min(tile_[axis], shape_[axis] - box.first[axis]);
      index /= counts_[axis];
    }
    return box;
  }

 private:
  Axes shape_{};
  Axes tile_{};
  Axes counts_{};
};

// A tile of about so many pixels, with as long rows as `most_columns` allows.
inline Axes tile_of(const Axes& shape, int64_t pixels, int64_t most_columns) {
  const int64_t width = shape[kColumn];
  const int64_t most = std::max<int64_t>(std::min(pixels, most_columns), 1);
  const int64_t columns = core::ceil_div(width, core::ceil_div(width, most));
  const int64_t rows = std::clamp<int64_t>(pixels / columns, 1, shape[kRow]);
  const int64_t images = std::clamp<int64_t>(pixels / (shape[kRow] * width), 1, shape[kBatch]);
  return {images, shape[kChannel], rows, columns};
}

}  // namespace torch_accel::texture::host
