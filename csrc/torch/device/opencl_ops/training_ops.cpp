// Losses, dropout and the optimisers' fused steps.

#include <ATen/core/Reduction.h>

#include "engines/opencl/elementwise.h"
#include "engines/opencl/indices.h"
#include "engines/opencl/reduce.h"
#include "engines/opencl/training.h"
#include "torch/device/generator.h"
#include "torch/device/opencl_ops/registry.h"

namespace torch_accel::device::opencl_ops {
namespace {

using at::Reduction::Mean;
using at::Reduction::None;
using ops::Function;

int64_t reduction_in(const c10::IValue& value) {
  require(value.toInt() >= None && value.toInt() < at::Reduction::END, "the reduction is unknown");
  return value.toInt();
}

// The input, the target and the reduction, from `first` on.
struct SquaredError {
  SquaredError(const Call& call, size_t first)
      : pair{call.reals(first), call.reals(first + 1, call.reals(first).type)},
        reduction(reduction_in(call[first + 2])),
        divisor(reduction == Mean ? static_cast<double>(pair[0].elements()) : 1) {
    require(pair[0].sizes == pair[1].sizes, kOtherShapes);
  }

  std::vector<Array> pair;
  int64_t reduction;
  double divisor;
};

Values mse_loss(const Call& call) {
  const auto [pair, reduction, divisor] = SquaredError(call, 0);
  const c10::ScalarType dtype = call.tensor(0).scalar_type();
  const Result result = reduction == None ? call.make_like(pair, dtype) : call.make({}, dtype);
  ops::reduce(call.runner, result.array, {.term = ops::Term::kSquaredGap, .divisor = divisor},
              pair);
  return {result.tensor};
}

Values mse_loss_backward(const Call& call) {
  const auto [pair, reduction, divisor] = SquaredError(call, 1);
  const Result result = call.make(pair[0].sizes, call.tensor(1).scalar_type());
  ops::map(call.runner, result.array, Function::scaled_gap,
           {pair[0], pair[1], call.reals(0, pair[0].type), Array::constant(2 / divisor)});
  return {result.tensor};
}

// The scores, the target, the weight, the reduction and the ignored class, from `first` on. The
// arrays have the classes on axis 1.
struct Likelihood {
  Likelihood(const Call& call, size_t first)
      : scores(call.reals(first)),
        target(call.array(first + 1)),
        ignored(Array::constant(call[first + 4].toInt())),
        reduction(reduction_in(call[first + 3])) {
    const bool is_spatial = call.schema.name().starts_with("aten::nll_loss2d");
    require(is_spatial ? scores.rank() == 4 : scores.rank() == 1 || scores.rank() == 2,
            kOtherShapes);
    require(target.type == ops::Type::kLong && target.rank() == scores.rank() - 1, kOtherShapes);
    if (scores.rank() == 1) {
      scores = scores.widened(0);
      target = target.widened(0);
    }
    target = target.widened(1);
    const int64_t classes = scores.sizes[1];
    require(target.sizes == scores.narrowed(1, 0, 1).sizes, kOtherShapes);
    require(classes < ops::kMostExactFloat, "it has 2^24 classes or more");
    ops::require_within(ops::read_indices(target), classes, call[first + 4].toInt());
    if (!call.has(first + 2)) return;
    weight = call.reals(first + 2, scores.type);
    require(weight.sizes == Shape{classes}, kOtherShapes);
    weight = weight.along(1, scores.rank());
  }

  Array scores;
  Array target;
  Array ignored;
  int64_t reduction;
  Array weight = Array::constant(1.0);
};

Values nll_loss(const Call& call) {
  const auto [scores, target, ignored, reduction, weight] = Likelihood(call, 0);
  const auto pick = [&](const Array& result, const Array& from, const Array& factor) {
    ops::map(call.runner, result, Function::keep_unless_equal, {from, target, ignored, factor},
             from.is_constant() ? std::nullopt : std::optional(ops::Lookup{1, target}));
  };
  const c10::ScalarType dtype = call.tensor(0).scalar_type();
  const Array negated_weights = call.runner.scratch(target.sizes);
  pick(negated_weights, weight, Array::constant(-1.0));
  const Result total = call.make({}, dtype);
  if (reduction == None) {
    const Result losses = call.make(call.tensor(1).sizes(), dtype);
    pick(losses.array.reshaped(target.sizes), scores, negated_weights);
    total.array.memory->zero_if_blank();
    return {losses.tensor, total.tensor};
  }
  const Array losses = call.runner.scratch(target.sizes);
  pick(losses, scores, negated_weights);
  const Array weights = ops::reduced(call.runner, {}, {.divisor = -1}, {negated_weights});
  ops::copy(call.runner, total.array, weights);
  const Result loss = call.make({}, dtype);
  ops::map(call.runner, loss.array, Function::div,
           {ops::reduced(call.runner, {}, {}, {losses}),
            reduction == Mean ? weights : Array::constant(1.0)});
  return {loss.tensor, total.tensor};
}

Values nll_loss_backward(const Call& call) {
  const auto [scores, target, ignored, reduction, weight] = Likelihood(call, 1);
  Array gradient = call.reals(0, scores.type);
  require(gradient.sizes == (reduction == None ? call.tensor(2).sizes().vec() : Shape{}),
          kOtherShapes);
  if (gradient.rank() > 0) gradient = gradient.widened(1);
  const Result result = call.make(call.tensor(1).sizes(), call.tensor(1).scalar_type());
  ops::map(call.runner, result.array.reshaped(scores.sizes), Function::nll_backward,
           {Array::counter(scores.sizes[1], 1, scores.rank()), target, ignored, weight, gradient,
            reduction == Mean ? call.number(call[6]) : Array::constant(1.0)});
  return {result.tensor};
}

Values dropout(const Call& call) {
  const std::array input{call.reals(0)};
  const double probability = call[1].toDouble();
  require(call[2].toOptional<bool>().value_or(true) && probability > 0 && probability < 1,
          "it drops nothing or everything");
  const Result result = call.make_like(input, call.tensor(0).scalar_type());
  const Result mask = call.make_like(input, at::kBool);
  ops::draw_mask(call.runner, mask.array, probability, draw_seed(call.device.index()));
  ops::map(call.runner, result.array, Function::native_dropout_backward,
           {input[0], mask.array, Array::constant(1 / (1 - probability))});
  return {result.tensor, mask.tensor};
}

// All of them are checked before any is changed. The first `lists` arguments hold the weights and
// the tensors like them, in the order of ops::Parameter; an empty list is state that is not kept.
std::vector<ops::Parameter> parameters_in(const Call& call, size_t lists, size_t needed) {
  const auto weights = call[0].toListRef();
  std::vector<ops::Parameter> parameters;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (weights[i].toTensor().numel() == 0) continue;
    std::array<Array, 6> arrays;
    for (size_t list = 0; list < lists; ++list) {
      const auto tensors = call[list].toListRef();
      const bool is_step = list == arrays.size() - 1;
      if (list >= needed && !is_step) continue;
      require(tensors.size() == weights.size(), kOtherShapes);
      const Array& array = arrays.at(list) =
          is_step ? call.number(tensors[i]) : call.array(tensors[i].toTensor());
      require(is_step || (ops::is_real(array.type) && array.type == arrays[0].type &&
                          array.sizes == arrays[0].sizes && array.is_dense() &&
                          graph::same_layout(array.sizes, array.strides, arrays[0].strides)),
              "a parameter and its state are laid out differently");
    }
    parameters.push_back({arrays[0], arrays[1], arrays[2], arrays[3], arrays[4], arrays[5]});
  }
  return parameters;
}

// The last two arguments come from a GradScaler.
Values step(const Call& call, const std::vector<ops::Parameter>& parameters,
            ops::Optimizer optimizer) {
  const size_t scale = call.arguments.size() - 2;
  if (call.has(scale)) optimizer.gradient_scale = call.reals(scale).reshaped({});
  if (call.has(scale + 1)) optimizer.found_inf = call.number(call[scale + 1]);
  for (const auto& [weight, gradient, average, square, largest_square, count] : parameters) {
    for (const Array* array : {&weight, &gradient, &average, &square, &largest_square, &count})
      call.runner.bring(*array);
  }
  for (const ops::Parameter& parameter : parameters) ops::update(call.runner, parameter, optimizer);
  return {};
}

template <bool DecouplesDecay>
Values adam(const Call& call) {
  return step(call, parameters_in(call, 6, call[11].toBool() ? 5 : 4),
              {.rate = call.number(call[6]),
               .maximizes = call[12].toBool(),
               .is_variant = DecouplesDecay,
               .decay = call[9].toDouble(),
               .first = call[7].toDouble(),
               .first_rest = 1 - call[7].toDouble(),
               .second = call[8].toDouble(),
               .epsilon = call[10].toDouble()});
}

Values sgd(const Call& call) {
  const double momentum = call[4].toDouble();
  require(momentum > 0 || call[2].toListRef().empty(), kOtherShapes);
  return step(call, parameters_in(call, 3, momentum > 0 ? 3 : 2),
              {.rate = call.number(call[5]),
               .maximizes = call[8].toBool(),
               .is_variant = call[7].toBool(),
               .decay = call[3].toDouble(),
               .first = momentum,
               .first_rest = 1 - call[6].toDouble(),
               .is_first = call[9].toBool()});
}

Values unscale(const Call& call) {
  const Array found_inf = call.reals(1, ops::Type::kFloat).reshaped({});
  const Array factor = call.reals(2, ops::Type::kFloat).reshaped({});
  std::vector<Array> gradients;
  for (const c10::IValue& each : call[0].toListRef()) {
    if (each.toTensor().numel() == 0) continue;
    require(ops::is_real(gradients.emplace_back(call.target(each.toTensor())).type),
            "it takes only floating tensors for this op");
  }
  for (const Array& gradient : gradients) {
    const Array is_bad = ops::reduced(
        call.runner, {}, {ops::Term::kIsNotFinite, ops::Combine::kLargest}, {gradient});
    ops::map(call.runner, found_inf, Function::maximum, {found_inf, is_bad});
  }
  // Only now, when no more memory is needed.
  for (const Array& gradient : gradients)
    ops::map(call.runner, gradient, Function::mul, {gradient, factor});
  return {};
}

}  // namespace

std::vector<OpenclOp> training_ops() {
  return {
      {{"mse_loss"}, mse_loss},
      {{"mse_loss_backward"}, mse_loss_backward},
      {{"nll_loss_forward", "nll_loss2d_forward"}, nll_loss, 6},
      {{"nll_loss_backward", "nll_loss2d_backward"}, nll_loss_backward},
      {{"native_dropout"}, dropout, 2},
      {{"_fused_adam_", "_fused_adam_.tensor_lr"}, adam<false>},
      {{"_fused_adamw_", "_fused_adamw_.tensor_lr"}, adam<true>},
      {{"_fused_sgd_", "_fused_sgd_.tensor_lr"}, sgd},
      {{"_amp_foreach_non_finite_check_and_unscale_"}, unscale, 3},
  };
}

}  // namespace torch_accel::device::opencl_ops
