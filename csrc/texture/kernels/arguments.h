// The structures that kernels take by value. This file is both C++ and OpenCL C, so every field
// is an int.
#ifndef TORCH_ACCEL_TEXTURE_ARGUMENTS_H
#define TORCH_ACCEL_TEXTURE_ARGUMENTS_H

#ifdef __cplusplus
namespace torch_accel::texture::arguments {
#endif

// A value as [batch, slices, height, width] texels of four channels. The spare lanes of the last
// slice hold anything, NaN included, so no kernel lets them reach a real channel.
struct Texels {
  int batch, channels, slices, height, width;
  // x = slice * x_slice + row * x_row + column; y = n * y_batch + slice * y_slice + row * y_row.
  int x_slice, x_row, y_batch, y_slice, y_row;
  int in_image;  // Else in a buffer, at y * width + x.
};

// A PyTorch tensor in a buffer, in floats.
struct Strided {
  int offset, batch, channel, row, column;
};

// One axis of a sliding window.
struct Slide {
  int size, stride, dilation, pad;
};

// Which steps follow a kernel's own: scale and shift per channel, add a residual, ReLU.
struct Epilogue {
  int affine, residual, relu;
};

// One work item of a conv makes rows x columns pixels of `blocks` blocks of output channels, and
// reads its input `chunk` channels at a time.
struct ConvTile {
  int rows, columns, blocks, chunk;
};

struct Pooling {
  int take_max, adaptive, count_padding;
  int divisor;  // Zero to count the window.
};

#ifdef __cplusplus
}  // namespace torch_accel::texture::arguments
#endif

#endif
