#pragma once

#include "engines/opencl/runner.h"

namespace torch_accel::opencl::ops {

using arguments::Combine;
using arguments::Finish;
using arguments::Term;

// finish(combine(terms) / divisor + base). In long, there is only the combining.
struct Reduction {
  Term term = Term::kValue;
  Combine combine = Combine::kSum;
  double divisor = 1;
  Array base{};  // Broadcasts to the result.
  Finish finish = Finish::kAsItIs;
};

// The inputs broadcast to one shape, which is reduced along the axes where the result would have to
// be broadcast. It computes in long if neither they nor the result are floating.
void reduce(Runner& runner, const Array& result, const Reduction& reduction,
            const std::vector<Array>& inputs);

// The same into new scratch floats.
Array reduced(Runner& runner, const Shape& sizes, const Reduction& reduction,
              const std::vector<Array>& inputs);

// Corrected by the gaps from a first estimate, so that a large mean costs no digits.
Array mean_of(Runner& runner, const Array& input, const Shape& sizes);

// The largest or smallest values along `axis`, and the first place of each.
void find_extremes(Runner& runner, const Array& values, const Array& places, const Array& input,
                   Combine combine, int64_t axis);

}  // namespace torch_accel::opencl::ops
