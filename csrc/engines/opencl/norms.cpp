#include "engines/opencl/norms.h"

#include "engines/opencl/elementwise.h"
#include "engines/opencl/reduce.h"

namespace torch_accel::opencl::ops {
namespace {

double count_of(const Array& input, const Array& statistic) {
  const int64_t count = input.elements() / statistic.elements();
  return static_cast<double>(count);
}

}  // namespace

Moments moments_of(Runner& runner, const Array& input, const Shape& sizes) {
  const Array mean = mean_of(runner, input, sizes);
  return {mean,
          reduced(runner, sizes, {.term = Term::kSquaredGap, .divisor = count_of(input, mean)},
                  {input, mean})};
}

Array inverse_deviation(Runner& runner, const Array& variance, double epsilon) {
  Array result = runner.scratch(variance.sizes);
  map(runner, result, Function::inverse_deviation, {variance, Array::constant(epsilon)});
  return result;
}

void mend_overflows(Runner& runner, const Array& inverse_deviation, const Array& input,
                    const Moments& moments) {
  const auto& [mean, variance] = moments;
  const Array scale = Array::constant(0x1p-90);
  const Array shrunk = reduced(runner, mean.sizes,
                               {.term = Term::kScaledSquaredGap, .divisor = count_of(input, mean)},
                               {input, mean, scale});
  map(runner, inverse_deviation, Function::unless_overflowed,
      {inverse_deviation, variance, shrunk, scale});
}

void normalize(Runner& runner, const Array& result, const Normalization& terms, const Array& bias) {
  const auto& [input, mean, scale, weight] = terms;
  map(runner, result, Function::normalize, {input, mean, scale, weight, bias});
}

void normalize_backward(Runner& runner, const Gradients& results, const Array& gradient,
                        const Normalization& terms, bool is_measured) {
  const auto& [input, mean, scale, weight] = terms;
  if (!results.bias.is_constant()) reduce(runner, results.bias, {}, {gradient});
  if (!results.weight.is_constant()) {
    reduce(runner, results.weight, {Term::kGapProduct}, {input, mean, gradient, scale});
  }
  if (results.input.is_constant()) return;
  if (!is_measured) {
    return map(runner, results.input, Function::scaled_gap, {gradient, {}, scale, weight});
  }
  const double count = count_of(input, mean);
  const Array level =
      reduced(runner, mean.sizes, {.term = Term::kProduct, .divisor = count}, {gradient, weight});
  const Array slope = reduced(runner, mean.sizes, {.term = Term::kGapProduct, .divisor = count},
                              {input, mean, gradient, weight});
  map(runner, results.input, Function::normalize_backward,
      {gradient, weight, input, mean, scale, level, slope});
}

void softmax(Runner& runner, const Array& result, const Array& input, int64_t axis, Softmax kind) {
  const Shape sizes = input.narrowed(axis, 0, 1).sizes;
  const bool takes_log = kind == Softmax::kLogarithmic;
  const Array peak = reduced(runner, sizes, {.combine = Combine::kLargest}, {input});
  const Array total =
      reduced(runner, sizes,
              {.term = Term::kExpOfGap, .finish = takes_log ? Finish::kLogarithm : Finish::kAsItIs},
              {input, peak});
  map(runner, result, takes_log ? Function::log_softmax : Function::softmax,
      {input, peak, total, Array::constant(static_cast<int64_t>(kind == Softmax::kSafe))});
}

void softmax_backward(Runner& runner, const Array& result, const Array& gradient,
                      const Array& output, int64_t axis, Softmax kind) {
  const Shape sizes = output.narrowed(axis, 0, 1).sizes;
  if (kind == Softmax::kLogarithmic) {
    return map(runner, result, Function::log_softmax_backward,
               {gradient, output, reduced(runner, sizes, {}, {gradient})});
  }
  map(runner, result, Function::scaled_gap,
      {gradient, reduced(runner, sizes, {Term::kProduct}, {gradient, output}), output,
       Array::constant(1.0)});
}

}  // namespace torch_accel::opencl::ops
