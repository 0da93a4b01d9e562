// The structures that kernels take by value. This file is both C++ and OpenCL C, so every field
// is an int or a float.
#ifndef TORCH_ACCEL_TEXTURE_ARGUMENTS_H
#define TORCH_ACCEL_TEXTURE_ARGUMENTS_H

#ifdef __cplusplus
namespace torch_accel::texture::arguments {
#endif

// In texels. A buffer has only x.
struct Offset {
  int x, y;
};

// A value, or a window of one, as [batch, slices, height, width] texels of four channels. The spare
// lanes of the last slice hold anything, NaN included, so no kernel lets them reach a real channel.
struct Texels {
  int batch, channels, slices, height, width;
  struct Offset origin, per_batch, per_row, per_column;
  // 2^slice_shift slices lie side by side, per_slice.x apart; such bands are per_slice.y apart.
  struct Offset per_slice;
  int slice_shift, first_slice;
  int in_image;
  // For elementwise operands and fills: one channel stands for all, or `level` for everything.
  int broadcasts_channel, is_constant;
  float level;
};

// Floats in a buffer, laid out as in a PyTorch tensor.
struct Strided {
  int offset, batch, channel, row, column;
};

// One axis of a sliding window.
struct Slide {
  int size, stride, dilation, pad;
};

struct Convolution {
  struct Slide down, across;
  int groups;
};

// The steps that follow a kernel's own: a scale and a shift per channel, a function with a second
// operand, and an activation. The functions are graph::Function's.
struct Epilogue {
  int term_pitch;  // Between the scales, the shifts and PReLU's slopes; zero if there are none.
  int combines, combination;
  float alpha;
  int activation;
  float a, b;
};

// One work item of a staged conv makes rows x columns pixels of `blocks` blocks of output channels,
// and reads its input `chunk` channels at a time.
struct ConvTile {
  int rows, columns, blocks, chunk;
};

struct Pooling {
  struct Slide down, across;
  int take_max, adaptive, count_padding;
  int divisor;  // Zero to count the window.
};

struct Upsampling {
  int linear_axes;  // Zero for nearest. With one, it is the columns.
  // An output's position in the input is step * (index + centre) - centre.
  float row_step, column_step, centre;
};

#ifdef __cplusplus
}  // namespace torch_accel::texture::arguments
#endif

#endif
