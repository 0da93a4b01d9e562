#pragma once

#include "engines/opencl/runner.h"

// Layer, batch and group norms differ only in their shapes. Everything here broadcasts to the
// input.

namespace torch_accel::opencl::ops {

struct Moments {
  Array mean;
  Array variance;
};

// As scratch floats of these sizes, in two passes.
Moments moments_of(Runner& runner, const Array& input, const Shape& sizes);
// 1 / sqrt(variance + epsilon), as scratch floats.
Array inverse_deviation(Runner& runner, const Array& variance, double epsilon);
// Where the variance is too large for a float, and so that is zero, gives it its true value.
void mend_overflows(Runner& runner, const Array& inverse_deviation, const Array& input,
                    const Moments& moments);

struct Normalization {
  Array input;
  Array mean;
  Array inverse_deviation;
  Array weight;
};

void normalize(Runner& runner, const Array& result, const Normalization& terms, const Array& bias);

// A gradient that is a constant is not wanted.
struct Gradients {
  Array input{};
  Array weight{};
  Array bias{};
};

// `is_measured` says that the statistics are the input's own.
void normalize_backward(Runner& runner, const Gradients& results, const Array& gradient,
                        const Normalization& terms, bool is_measured);

enum class Softmax : uint8_t {
  kPlain,
  kLogarithmic,
  kSafe,  // A row of -inf gives zeros.
};

void softmax(Runner& runner, const Array& result, const Array& input, int64_t axis, Softmax kind);
void softmax_backward(Runner& runner, const Array& result, const Array& gradient,
                      const Array& output, int64_t axis, Softmax kind);

}  // namespace torch_accel::opencl::ops
