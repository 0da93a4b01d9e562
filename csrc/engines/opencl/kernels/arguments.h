// What the kernels take by value. This file is both C++ and OpenCL C, so every field is an int or
// a float. Offsets and strides count elements.
#ifndef TORCH_ACCEL_OPS_ARGUMENTS_H
#define TORCH_ACCEL_OPS_ARGUMENTS_H

// NOLINTBEGIN(performance-enum-size): OpenCL C has no other enums.
#ifdef __cplusplus
namespace torch_accel::opencl::ops::arguments {
#endif

enum { kAxes = 6, kOperands = 8 };

// A kCounter's value is its own offset. Like a kConstant, it has no memory.
enum Type {
  kFloat,
  kHalf,
  kBFloat16,
  kLong,
  kInt,
  kShort,
  kChar,
  kByte,
  kBool,
  kCounter,
  kConstant
};

struct Operand {
  int type, offset;
  int low, high;  // A constant's bits: a float in `low`, or a long in both.
};

// No structure here has an array of arrays, whose size Mesa 22.3 gets wrong.
struct Strides {
  int along[kAxes];
};

// Positions, with the innermost axis first. A step is `width` of them along that axis.
struct Walk {
  int axes, width, steps_per_row, steps;
  int sizes[kAxes];
  struct Strides strides[kOperands];
};

// The result is operand 0.
struct Map {
  int function, count;
  int span;  // Steps for each work item.
  // If the size is not zero, the first input is read that many strides on as the last one says.
  int lookup_size, lookup_stride;
  struct Walk walk;
  struct Operand operands[kOperands];
};

// Of the inputs a, b, c and d.
enum Term {
  kValue,
  kMagnitude,
  kIsNonzero,
  kIsNotFinite,
  kProduct,           // a * b
  kGap,               // a * c - b * c, or zero unless b is finite
  kSquaredGap,        // (a - b)^2
  kScaledSquaredGap,  // (a * c - b * c)^2
  kExpOfGap,          // exp(a - b)
  kGapProduct,        // (a - b) * c * d
  kPlace,             // c where a is b or NaN, else infinity
};
enum Combine { kSum, kLargest, kSmallest };
enum Finish { kAsItIs, kRoot, kLogarithm };

// finish(combine(terms) / divisor + base), for each kept position and each part of the reduced
// ones. Operand 0 is the result, 1 the base, and the inputs follow.
struct Reduce {
  int term, combine, finish, count;
  float divisor;
  // Part p takes every `pace`-th step of the `reach` from p * `spacing` on.
  int parts, spacing, reach, pace, result_per_part;
  struct Walk kept, reduced;
  struct Operand operands[kOperands];
};

struct Matrices {
  int offset, per_batch, per_row, per_column;
};

// c = alpha * a * b + beta * c. The columns of c are dense.
struct Product {
  int batch, rows, columns, depth, rows_per_item;
  float alpha, beta;
  struct Matrices a, b, c;
};

struct Rows {
  int type, offset, per_row, per_column;
};

// One of the rows that a bag sums. `slot` is the position of its weight.
struct Entry {
  int row, slot;
  float factor;
};

struct Bags {
  int bags, columns, span, has_weights, averages;
  struct Rows result, source, weights;
};

struct Images {
  int type, offset;
  int batch, channels, height, width;
  int per_batch, per_channel, per_row, per_column;
};

struct Axis {
  int size, stride, padding, dilation;
};

// Windows over `large`, one for each position of `small`. A size of zero is adaptive.
struct Windows {
  int span;  // Columns for each work item.
  int counts_padding, divisor;
  struct Axis y, x;
  struct Images large, small, places;
};

struct Dropout {
  int count, span, key_low, key_high;
  int threshold;  // The bits of the unsigned number below which a draw drops its element.
};

// Over dense tensors of one layout. The operands are those of the kernel, in its order.
struct Update {
  int count, span;
  int maximizes, is_variant, is_first;  // The variants are AdamW and Nesterov's momentum.
  float decay, epsilon;
  float first, first_rest, log_first, second, second_rest, log_second;
  struct Operand operands[9];
};

#ifdef __cplusplus
}  // namespace torch_accel::opencl::ops::arguments
#endif
// NOLINTEND(performance-enum-size)

#endif
