#include "engines/opencl/training.h"

#include <cmath>

#include "core/arithmetic.h"

namespace torch_accel::opencl::ops {
namespace {

int span_for(const Runner& runner, int64_t elements) {
  const int64_t lanes = runner.family().lanes;
  return static_cast<int>(lanes * runner.span_for(elements / lanes));
}

}  // namespace

void draw_mask(Runner& runner, const Array& mask, double probability, uint64_t seed) {
  const int span = span_for(runner, mask.elements());
  const arguments::Dropout parameters{
      static_cast<int>(mask.elements()), span, static_cast<int>(seed), static_cast<int>(seed >> 32),
      static_cast<int>(static_cast<uint32_t>(std::ldexp(probability, 32)))};
  runner.launch({"training.cl", "draw_mask"}, {core::ceil_div(mask.elements(), span), 1, 1},
                std::array{writes(mask)}, by_value(parameters));
}

void update(Runner& runner, const Parameter& parameter, const Optimizer& optimizer) {
  const auto& [weight, gradient, average, square, largest_square, step] = parameter;
  const std::array uses{
      updates(weight),
      optimizer.gradient_scale.is_constant() ? reads(gradient) : updates(gradient),
      updates(average),
      updates(square),
      updates(largest_square),
      reads(step),
      reads(optimizer.rate),
      reads(optimizer.gradient_scale),
      reads(optimizer.found_inf)};
  const auto narrow = [](double value) { return static_cast<float>(value); };
  arguments::Update parameters{static_cast<int>(weight.elements()),
                               span_for(runner, weight.elements()),
                               static_cast<int>(optimizer.maximizes),
                               static_cast<int>(optimizer.is_variant),
                               static_cast<int>(optimizer.is_first),
                               narrow(optimizer.decay),
                               narrow(optimizer.epsilon),
                               narrow(optimizer.first),
                               narrow(optimizer.first_rest),
                               narrow(std::log(optimizer.first)),
                               narrow(optimizer.second),
                               narrow(1 - optimizer.second),
                               narrow(std::log(optimizer.second)),
                               {}};
  for (size_t i = 0; i < uses.size(); ++i) parameters.operands[i] = operand_of(*uses.at(i).array);
  runner.launch({"training.cl", "update"},
                {core::ceil_div(weight.elements(), parameters.span), 1, 1}, uses,
                by_value(parameters));
}

}  // namespace torch_accel::opencl::ops
