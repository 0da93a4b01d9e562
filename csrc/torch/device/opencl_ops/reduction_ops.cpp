#include "engines/opencl/elementwise.h"
#include "engines/opencl/reduce.h"
#include "torch/device/opencl_ops/registry.h"

namespace torch_accel::device::opencl_ops {
namespace {

using ops::Combine;
using ops::Finish;
using ops::Term;

// The arguments that the reductions share, found by their names.
class Reducer {
 public:
  explicit Reducer(const Call& call) : input(call.array(0)), call_(call), kept_(input.sizes) {
    const c10::IValue dim = argument("dim");
    Shape axes = dim.isIntList() ? dim.toIntVector() : Shape{};
    if (dim.isInt()) axes = {dim.toInt()};
    std::vector<bool> is_gone(std::max<int64_t>(input.rank(), 1), axes.empty());
    for (const int64_t axis : axes) {
      auto&& flag = is_gone[axis_of(axis, std::ssize(is_gone))];
      require(!flag, "an axis is named twice");
      flag = true;
    }
    const bool keeps_axes = argument("keepdim").toOptional<bool>().value_or(false);
    for (int64_t axis = 0; axis < input.rank(); ++axis) {
      if (is_gone[axis]) count *= static_cast<double>(std::exchange(kept_[axis], 1));
      if (!is_gone[axis] || keeps_axes) shown_.push_back(kept_[axis]);
    }
  }

  [[nodiscard]] c10::IValue argument(std::string_view name) const {
    const auto index = call_.schema.argumentIndexWithName(name);
    return index ? call_[*index] : c10::IValue();
  }
  [[nodiscard]] const Shape& kept() const { return kept_; }
  [[nodiscard]] c10::ScalarType input_dtype() const { return call_.tensor(0).scalar_type(); }

  // The `dtype` argument, if casting the input to it would change no sum.
  [[nodiscard]] c10::ScalarType dtype_or(c10::ScalarType usual) const {
    const auto dtype = argument("dtype").toOptional<c10::ScalarType>().value_or(usual);
    require(dtype == usual || dtype == at::kFloat, "it has no kernel for these types");
    return dtype;
  }

  // Its array keeps the reduced axes.
  [[nodiscard]] Result make(c10::ScalarType dtype) const {
    const Result result = call_.make(shown_, dtype);
    return {result.tensor, result.array.reshaped(kept_)};
  }

  [[nodiscard]] at::Tensor run(c10::ScalarType dtype, const ops::Reduction& reduction,
                               const Array& second = {}) const {
    const Result result = make(dtype);
    ops::reduce(call_.runner, result.array, reduction, {input, second});
    return result.tensor;
  }

  const Array input;
  double count = 1;

 private:
  const Call& call_;
  Shape kept_;
  Shape shown_;
};

void require_reals(c10::ScalarType dtype) {
  require(c10::isFloatingType(dtype), "it takes only floating tensors for this op");
}

Values sum(const Call& call) {
  const Reducer r(call);
  return {r.run(r.dtype_or(ops::is_real(r.input.type) ? r.input_dtype() : at::kLong), {})};
}

Values mean(const Call& call) {
  const Reducer r(call);
  const c10::ScalarType dtype = r.dtype_or(r.input_dtype());
  require_reals(dtype);
  return {r.run(dtype, {.divisor = r.count})};
}

template <Combine Which>
Values extreme(const Call& call) {
  const Reducer r(call);
  return {r.run(r.input_dtype(), {.combine = Which})};
}

template <Combine Which>
Values truth(const Call& call) {
  const Reducer r(call);
  const c10::IValue dim = r.argument("dim");
  require(!dim.isIntList() || !dim.toListRef().empty(), "it reduces no axis");
  return {r.run(r.input_dtype() == at::kByte ? at::kByte : at::kBool, {Term::kIsNonzero, Which})};
}

template <Combine Which>
Values extreme_and_place(const Call& call) {
  const Reducer r(call);
  const bool gives_values = call.schema.returns().size() == 2;
  require(gives_values || r.input_dtype() != at::kBool, "it has no kernel for these types");
  const Result values = r.make(r.input_dtype());
  const Result places = r.make(at::kLong);
  if (call.has(1)) {
    ops::find_extremes(call.runner, values.array, places.array, r.input, Which,
                       axis_of(call[1].toInt(), r.input.rank()));
  } else {
    const Array plain = ops::as_row_major(call.runner, r.input, r.input.type);
    ops::find_extremes(call.runner, values.array.reshaped({1}), places.array.reshaped({1}),
                       plain.reshaped({plain.elements()}), Which, 0);
  }
  return gives_values ? Values{values.tensor, places.tensor} : Values{places.tensor};
}

template <Finish How>
Values spread(const Call& call) {
  const Reducer r(call);
  require_reals(r.input_dtype());
  const c10::IValue correction = r.argument("correction");
  const double freedom = r.count - (correction.isNone() ? 1 : correction.toScalar().toDouble());
  require(freedom > 0, "it has no degree of freedom");
  // ATen sums in doubles. Here the values are scaled to about 1, or their squares could overflow.
  ops::Runner& runner = call.runner;
  const Array unit =
      ops::reduced(runner, r.kept(), {Term::kMagnitude, Combine::kLargest}, {r.input});
  ops::map(runner, unit, ops::Function::unit_of, {unit});
  const Array scaled = runner.scratch(r.input.sizes);
  ops::map(runner, scaled, ops::Function::div, {r.input, unit});
  const Array mean = ops::mean_of(runner, scaled, r.kept());
  const Array measure =
      ops::reduced(runner, r.kept(), {.term = Term::kSquaredGap, .divisor = freedom, .finish = How},
                   {scaled, mean});
  const Array one = Array::constant(1.0);
  const auto unscaled = [&](const Array& value, const Array& second_factor) {
    const Result result = r.make(r.input_dtype());
    ops::map(runner, result.array, ops::Function::scaled_gap, {value, {}, unit, second_factor});
    return result.tensor;
  };
  Values results{unscaled(measure, How == Finish::kRoot ? one : unit)};
  if (call.schema.returns().size() == 2) results.emplace_back(unscaled(mean, one));
  return results;
}

Values vector_norm(const Call& call) {
  const Reducer r(call);
  require_reals(r.input_dtype());
  const c10::ScalarType dtype = r.dtype_or(r.input_dtype());
  const c10::Scalar order = call[1].toScalar();
  // ATen takes the magnitude of a lone element, whose square may overflow.
  if (order.equal(1) || (order.equal(2) && r.count == 1)) return {r.run(dtype, {Term::kMagnitude})};
  if (order.equal(HUGE_VAL)) return {r.run(dtype, {Term::kMagnitude, Combine::kLargest})};
  require(order.equal(2), "it has only the norms of order 1, 2 and infinity");
  return {r.run(dtype, {.term = Term::kSquaredGap, .finish = Finish::kRoot})};
}

Values dot(const Call& call) {
  const Array left = call.reals(0);
  const Array right = call.reals(1, left.type);
  require(left.rank() == 1 && left.sizes == right.sizes, kOtherShapes);
  const Result result = call.make({}, call.tensor(0).scalar_type());
  ops::reduce(call.runner, result.array, {Term::kProduct}, {left, right});
  return {result.tensor};
}

}  // namespace

std::vector<OpenclOp> reduction_ops() {
  constexpr Combine kLargest = Combine::kLargest;
  constexpr Combine kSmallest = Combine::kSmallest;
  return {
      {{"sum.dim_IntList"}, sum},
      {{"mean.dim"}, mean},
      {{"amax", "max"}, extreme<kLargest>},
      {{"amin", "min"}, extreme<kSmallest>},
      {{"any", "any.dim", "any.dims"}, truth<kLargest>},
      {{"all", "all.dim", "all.dims"}, truth<kSmallest>},
      {{"argmax", "max.dim"}, extreme_and_place<kLargest>, 2},
      {{"argmin", "min.dim"}, extreme_and_place<kSmallest>, 2},
      {{"var.correction", "var_mean.correction"}, spread<Finish::kAsItIs>, 7},
      {{"std.correction", "std_mean.correction"}, spread<Finish::kRoot>, 7},
      {{"linalg_vector_norm"}, vector_norm},
      {{"dot"}, dot},
  };
}

}  // namespace torch_accel::device::opencl_ops
