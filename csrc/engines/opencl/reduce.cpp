#include "engines/opencl/reduce.h"

#include <algorithm>
#include <bit>

#include "core/arithmetic.h"
#include "engines/opencl/walk.h"

namespace torch_accel::opencl::ops {
namespace {

using core::ceil_div;

constexpr size_t kFirstInput = 2;
constexpr size_t kOperandCount = kFirstInput + 4;

// Enough to fill the device, and to keep each running sum short, and so accurate.
int64_t parts_for(const Runner& runner, int64_t results, int64_t steps) {
  constexpr int64_t kMostTurnsPerStep = 128;
  const int64_t most_steps =
      std::min<int64_t>(1024, runner.info().faults.most_loop_turns / kMostTurnsPerStep);
  const bool is_gpu = runner.family().is_gpu_shaped;
  const int64_t wanted_items = runner.info().compute_units * (is_gpu ? 1024 : 4);
  const int64_t least_steps = is_gpu ? 32 : 512;
  return std::max(ceil_div(steps, most_steps),
                  std::min(ceil_div(wanted_items, results), steps / least_steps));
}

// The kernel's loops, with the lanes along whichever the first input has closer together.
arguments::Reduce plan_walks(const Runner& runner, const Shape& shape,
                             std::span<const Array* const> operands) {
  std::vector<Loop> kept;
  std::vector<Loop> gone;
  for (const Loop& loop : loops_over(shape, operands)) {
    (loop.strides[0] != 0 ? kept : gone).push_back(loop);
  }
  kept = simplified(kept, kFirstInput);
  gone = simplified(gone, kFirstInput);
  const int lanes = runner.family().lanes;
  const auto distance = [](const Loop& loop) { return loop.strides[kFirstInput]; };
  const bool is_along =
      kept[0].size == 1 || (gone[0].size > 1 && distance(gone[0]) <= distance(kept[0]));
  arguments::Reduce parameters{};
  parameters.kept = walk_of(kept, is_along ? 1 : lanes);
  parameters.reduced = walk_of(gone, is_along ? lanes : 1);
  return parameters;
}

}  // namespace

void reduce(Runner& runner, const Array& result, const Reduction& reduction,
            const std::vector<Array>& inputs) {
  static const Array none;
  std::array<const Array*, kOperandCount> operands{&result, &reduction.base, &none,
                                                   &none,   &none,           &none};
  Shape shape = result.sizes;
  bool is_whole = !is_real(result.type);
  for (size_t i = 0; i < inputs.size(); ++i) {
    operands.at(kFirstInput + i) = &inputs[i];
    shape = broadcast(shape, inputs[i].sizes);
    is_whole = is_whole && !is_real(inputs[i].type);
  }
  arguments::Reduce parameters = plan_walks(runner, shape, operands);
  const int64_t parts = parts_for(runner, parameters.kept.steps, parameters.reduced.steps);

  // With several parts, this launch only combines, into scratch with one more axis.
  const Reduction unfinished{reduction.term, reduction.combine};
  const Reduction& now = parts > 1 ? unfinished : reduction;
  Array partials;
  Array first_part;
  if (parts > 1) {
    Shape sizes = result.sizes;
    sizes.insert(sizes.begin(), parts);
    partials = runner.scratch(sizes, is_whole ? Type::kLong : Type::kFloat);
    first_part = partials.narrowed(0, 0, 1).reshaped(result.sizes);
    operands[0] = &first_part;
    operands[1] = &none;
    parameters = plan_walks(runner, shape, operands);
    parameters.result_per_part = static_cast<int>(result.elements());
  }

  const int steps = parameters.reduced.steps;
  // On a GPU, neighbouring parts take neighbouring steps.
  const bool interleaves = runner.family().is_gpu_shaped && parameters.kept.width == 1;
  parameters.parts = static_cast<int>(parts);
  parameters.spacing = interleaves ? 1 : static_cast<int>(ceil_div(steps, parts));
  parameters.reach = interleaves ? steps : parameters.spacing;
  parameters.pace = interleaves ? parameters.parts : 1;
  parameters.term = now.term;
  parameters.combine = now.combine;
  parameters.finish = now.finish;
  parameters.divisor = static_cast<float>(now.divisor);
  parameters.count = static_cast<int>(kFirstInput + inputs.size());
  std::array<Use, kOperandCount> uses{};
  for (size_t i = 0; i < operands.size(); ++i) {
    parameters.operands[i] = operand_of(*operands.at(i), is_whole);
    uses.at(i) = i == 0 ? writes(*operands[0]) : reads(*operands.at(i));
  }
  runner.launch({"reduce.cl", "reduce", is_whole}, {parameters.kept.steps * parts, 1, 1}, uses,
                by_value(parameters));
  if (parts == 1) return;
  Reduction rest = reduction;
  rest.term = Term::kValue;
  reduce(runner, result, rest, {partials});
}

Array reduced(Runner& runner, const Shape& sizes, const Reduction& reduction,
              const std::vector<Array>& inputs) {
  Array result = runner.scratch(sizes);
  reduce(runner, result, reduction, inputs);
  return result;
}

Array mean_of(Runner& runner, const Array& input, const Shape& sizes) {
  const int64_t count = input.elements() / core::product(sizes);
  // The terms shrink first, or their sum could overflow. By a power of two, which is exact.
  const double share = 1 / static_cast<double>(std::bit_ceil(static_cast<uint64_t>(count)));
  const double divisor = static_cast<double>(count) * share;
  const Array estimate = reduced(runner, sizes, {.term = Term::kProduct, .divisor = divisor},
                                 {input, Array::constant(share)});
  return reduced(runner, sizes, {.term = Term::kGap, .divisor = divisor, .base = estimate},
                 {input, estimate, Array::constant(share)});
}

void find_extremes(Runner& runner, const Array& values, const Array& places, const Array& input,
                   Combine combine, int64_t axis) {
  require(input.sizes[axis] <= kMostExactFloat, "it searches more than 2^24 elements");
  reduce(runner, values, {.combine = combine}, {input});
  reduce(runner, places, {Term::kPlace, Combine::kSmallest},
         {input, values, Array::counter(input.sizes[axis], axis, input.rank())});
}

}  // namespace torch_accel::opencl::ops
