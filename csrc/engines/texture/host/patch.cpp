#include "engines/texture/host/patch.h"

namespace torch_accel::texture::host {

std::vector<int32_t> Patch::offsets(int64_t inputs) const {
  const auto [height, width] = window_.size;
  std::vector<int32_t> all;
  all.reserve(inputs * height * width);
  for (int64_t input = 0; input < inputs; ++input) {
    for (int64_t row = 0; row < height; ++row) {
      for (int64_t column = 0; column < width; ++column) {
        all.push_back(static_cast<int32_t>(input * whole_.strides[kChannel] +
                                           row * axes_[0].tap_pitch * whole_.strides[kRow] +
                                           column * axes_[1].tap_pitch * whole_.strides[kColumn]));
      }
    }
  }
  return all;
}

Image Patch::corners(float* memory, const Axes& tile) const {
  Image result{memory, tile, whole_.strides};
  result.strides[kRow] *= axes_[0].output_pitch;
  result.strides[kColumn] *= axes_[1].output_pitch;
  return result;
}

Patch::Run Patch::run_of(size_t axis, int64_t index, const Box& tile, int64_t inputs) const {
  const PatchAxis& along = axes_[axis];
  const size_t role = kRow + axis;
  const int64_t length = along.length - (tile_[role] - tile.shape[role]) * along.output_pitch;
  const int64_t first = tile.first[role] * along.stride - along.pad + index * along.dilation;
  const auto count_before = [&](int64_t position) {
    const int64_t distance = std::max<int64_t>(position - first, 0);
    return std::min(along.step == 1 ? distance : core::ceil_div(distance, along.step), length);
  };
  const int64_t start = index * along.length;
  const int64_t before = count_before(0);
  return {{start, start + length},
          {start + before, start + count_before(inputs)},
          first + before * along.step};
}

void Patch::pad(const Machine& machine, const Image& x, const Box& tile, float* memory) const {
  const Image patch = image_of(tile, memory);
  const auto zero = [&](Range down, Range across) {
    if (down.size() > 0 && across.size() > 0) machine.fill(part_of(patch, down, across), 0);
  };
  each_run(x, tile, [&](const Run& rows, const Run& columns) {
    zero({rows.all.first, rows.inside.first}, columns.all);
    zero({rows.inside.end, rows.all.end}, columns.all);
    zero(rows.inside, {columns.all.first, columns.inside.first});
    zero(rows.inside, {columns.inside.end, columns.all.end});
  });
}

}  // namespace torch_accel::texture::host
