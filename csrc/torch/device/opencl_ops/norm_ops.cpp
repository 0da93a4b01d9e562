// Softmax, and layer, batch and group norms.

#include <numeric>

#include "engines/opencl/elementwise.h"
#include "engines/opencl/norms.h"
#include "torch/device/opencl_ops/registry.h"

namespace torch_accel::device::opencl_ops {
namespace {

using ops::Softmax;

template <Softmax Kind>
Values softmax(const Call& call) {
  const Array input = call.reals(0);
  require(call[2].isNone() || (call[2].isBool() && !call[2].toBool()), "it changes the type");
  const Result result = call.make(input.sizes, call.tensor(0).scalar_type());
  ops::softmax(call.runner, result.array, input, axis_of(call[1].toInt(), input.rank()), Kind);
  return {result.tensor};
}

template <Softmax Kind>
Values softmax_backward(const Call& call) {
  const Array gradient = call.reals(0);
  const Array output = call.reals(1, gradient.type);
  require(gradient.sizes == output.sizes, kOtherShapes);
  require(call[3].toScalarType() == call.tensor(0).scalar_type(), "it changes the type");
  const Result result = call.make(output.sizes, call[3].toScalarType());
  ops::softmax_backward(call.runner, result.array, gradient, output,
                        axis_of(call[2].toInt(), output.rank()), Kind);
  return {result.tensor};
}

// One call of any of the norms, which differ in how the input and the terms are viewed.
class Norm {
 public:
  // `terms` are the arguments that hold weights and statistics, which share one type: the input's,
  // or float.
  Norm(const Call& call, size_t input, std::initializer_list<size_t> terms)
      : call_(call), input_(call.tensor(input)), dtype_(input_.scalar_type()) {
    const ops::Type type = call.reals(input).type;
    std::optional<ops::Type> shared;
    for (const size_t index : terms) {
      if (!call.has(index) || call.tensor(index).numel() == 0) continue;
      shared = call.reals(index, shared).type;
      require(shared == type || shared == ops::Type::kFloat, "the operands' types differ");
      dtype_ = call.tensor(index).scalar_type();
    }
  }

  Shape term_sizes;       // As ATen has a weight,
  Shape term_view;        // and as it broadcasts.
  Shape statistic_sizes;  // The same of a mean.
  Shape statistic_view;
  Shape view;  // Of a group norm's input: batch, groups, their channels, positions.
  c10::MemoryFormat format = c10::MemoryFormat::Contiguous;
  bool aten_sums_in_doubles = false;

  [[nodiscard]] Array like_input(const at::Tensor& tensor) const {
    require(tensor.sizes() == input_.sizes() && tensor.scalar_type() == input_.scalar_type(),
            kOtherShapes);
    Array array = call_.array(tensor);
    if (view.empty()) return array;
    if (array.is_row_major()) return array.reshaped(view);
    Shape channels_last(array.rank());
    std::iota(channels_last.begin(), channels_last.end(), 0);
    std::rotate(channels_last.begin() + 1, channels_last.begin() + 2, channels_last.end());
    const Array plain = ops::as_row_major(call_.runner, array.permuted(channels_last), array.type);
    return plain.reshaped({view[0], view[3], view[1], view[2]}).permuted({0, 2, 3, 1});
  }
  [[nodiscard]] Array term(size_t index, std::optional<double> otherwise = std::nullopt) const {
    if (otherwise && !call_.has(index)) return Array::constant(*otherwise);
    return viewed(index, term_sizes, term_view);
  }
  [[nodiscard]] Array statistic(size_t index) const {
    return viewed(index, statistic_sizes, statistic_view);
  }
  [[nodiscard]] ops::Moments measure() const {
    return ops::moments_of(call_.runner, like_input(input_), statistic_view);
  }

  // The result, the mean and the inverse deviation.
  [[nodiscard]] Values forward(const ops::Moments& moments, double epsilon, const Array& weight,
                               const Array& bias, bool shows_statistics = true) const {
    require(epsilon > 0, "epsilon is not positive");
    const Array scale = ops::inverse_deviation(call_.runner, moments.variance, epsilon);
    if (aten_sums_in_doubles) ops::mend_overflows(call_.runner, scale, like_input(input_), moments);
    const at::Tensor result = call_.make(input_.sizes(), input_.scalar_type(), format).tensor;
    ops::normalize(call_.runner, like_input(result),
                   {like_input(input_), moments.mean, scale, weight}, bias);
    const auto shown = [&](const Array& statistic) {
      if (!shows_statistics) return input_.new_empty({0}, dtype_);
      const Result made = call_.make(statistic_sizes, dtype_);
      ops::copy(call_.runner, made.array.reshaped(statistic_view), statistic);
      return made.tensor;
    };
    return {result, shown(moments.mean), shown(scale)};
  }

  // The gradient is the first argument, and the last says which results are wanted.
  [[nodiscard]] Values backward(const Array& mean, const Array& scale, const Array& weight,
                                bool is_measured = true) const {
    const c10::List<bool> wanted = call_.arguments.back().toBoolList();
    const auto make_term = [&](bool is_wanted) {
      if (!is_wanted) return Result{};
      const Result made = call_.make(term_sizes, dtype_);
      return Result{made.tensor, made.array.reshaped(term_view)};
    };
    Result of_input;
    if (wanted.get(0)) {
      of_input.tensor = call_.make(input_.sizes(), input_.scalar_type(), format).tensor;
      of_input.array = like_input(of_input.tensor);
    }
    const Result of_weight = make_term(wanted.get(1));
    const Result of_bias = make_term(wanted.get(2));
    ops::normalize_backward(call_.runner, {of_input.array, of_weight.array, of_bias.array},
                            like_input(call_.tensor(0)), {like_input(input_), mean, scale, weight},
                            is_measured);
    return {of_input.tensor, of_weight.tensor, of_bias.tensor};
  }

 private:
  [[nodiscard]] Array viewed(size_t index, const Shape& sizes, const Shape& shape) const {
    require(call_.has(index) && call_.tensor(index).sizes() == sizes, kOtherShapes);
    const Array array = call_.array(index);
    return sizes == shape ? array : array.reshaped(shape);
  }

  const Call& call_;
  const at::Tensor& input_;
  c10::ScalarType dtype_;
};

// The shape follows the input.
Norm layer_norm_of(const Call& call, size_t input, std::initializer_list<size_t> terms) {
  Norm norm(call, input, terms);
  const Shape sizes = call.tensor(input).sizes().vec();
  const Shape inner = call[input + 1].toIntVector();
  require(!inner.empty() && inner.size() <= sizes.size() &&
              std::equal(inner.rbegin(), inner.rend(), sizes.rbegin()),
          kOtherShapes);
  norm.term_sizes = norm.term_view = inner;
  norm.statistic_view.assign(sizes.begin(), sizes.end() - std::ssize(inner));
  norm.statistic_view.resize(sizes.size(), 1);
  norm.statistic_sizes = norm.statistic_view;
  return norm;
}

Values layer_norm(const Call& call) {
  const Norm norm = layer_norm_of(call, 0, {2, 3});
  return norm.forward(norm.measure(), call[4].toDouble(), norm.term(2, 1), norm.term(3, 0));
}

Values layer_norm_backward(const Call& call) {
  const Norm norm = layer_norm_of(call, 1, {3, 4, 5, 6});
  return norm.backward(norm.statistic(3), norm.statistic(4), norm.term(5, 1));
}

Norm batch_norm_of(const Call& call, size_t input, std::initializer_list<size_t> terms) {
  Norm norm(call, input, terms);
  const at::Tensor& x = call.tensor(input);
  require(x.dim() >= 2, kOtherShapes);
  norm.term_sizes = norm.statistic_sizes = {x.size(1)};
  norm.term_view.assign(x.dim(), 1);
  norm.term_view[1] = x.size(1);
  norm.statistic_view = norm.term_view;
  if (!x.is_contiguous()) norm.format = x.suggest_memory_format();
  return norm;
}

Values batch_norm(const Call& call) {
  Norm norm = batch_norm_of(call, 0, {1, 2, 3, 4});
  const Array weight = norm.term(1, 1);
  const Array bias = norm.term(2, 0);
  const double epsilon = call[7].toDouble();
  if (!call[5].toBool()) {
    return norm.forward({norm.term(3), norm.term(4)}, epsilon, weight, bias, false);
  }
  norm.aten_sums_in_doubles = !call.tensor(0).is_contiguous(norm.format);
  const ops::Moments moments = norm.measure();
  Values results = norm.forward(moments, epsilon, weight, bias);
  if (!call.has(3) && !call.has(4)) return results;
  const ops::Moments running{norm.term(3), norm.term(4)};
  const int64_t count = call.tensor(0).numel() / call.tensor(0).size(1);
  require(count > 1, "it has no degree of freedom");
  const double momentum = call[6].toDouble();
  const auto follow = [&](const Array& average, const Array& value, double correction) {
    ops::map(
        call.runner, average, ops::Function::blend,
        {average, Array::constant(1 - momentum), value, Array::constant(momentum * correction)});
  };
  call.runner.bring(running.variance);
  follow(running.mean, moments.mean, 1);
  follow(running.variance, moments.variance, 1 + 1 / static_cast<double>(count - 1));
  return results;
}

Values batch_norm_backward(const Call& call) {
  const Norm norm = batch_norm_of(call, 1, {2, 3, 4, 5, 6});
  const Array weight = norm.term(2, 1);
  if (call[7].toBool()) return norm.backward(norm.term(5), norm.term(6), weight);
  const Array scale = ops::inverse_deviation(call.runner, norm.term(4), call[8].toDouble());
  return norm.backward(norm.term(3), scale, weight, false);
}

// From `first` on come the batch, the channels, the positions and the groups.
Norm group_norm_of(const Call& call, size_t input, std::initializer_list<size_t> terms,
                   size_t first) {
  Norm norm(call, input, terms);
  const int64_t batch = call[first].toInt();
  const int64_t channels = call[first + 1].toInt();
  const int64_t groups = call[first + 3].toInt();
  require(batch > 0 && channels > 0 && groups > 0 && channels % groups == 0, kOtherShapes);
  norm.view = {batch, groups, channels / groups, call[first + 2].toInt()};
  const at::Tensor& x = call.tensor(input);
  require(x.dim() >= 2 && x.size(0) == batch && x.size(1) == channels, kOtherShapes);
  norm.format = x.suggest_memory_format();
  norm.term_sizes = {channels};
  norm.term_view = {groups, channels / groups, 1};
  norm.statistic_sizes = {batch, groups};
  norm.statistic_view = {batch, groups, 1, 1};
  return norm;
}

Values group_norm(const Call& call) {
  const Norm norm = group_norm_of(call, 0, {1, 2}, 3);
  return norm.forward(norm.measure(), call[7].toDouble(), norm.term(1, 1), norm.term(2, 0));
}

Values group_norm_backward(const Call& call) {
  const Norm norm = group_norm_of(call, 1, {2, 3, 4}, 5);
  return norm.backward(norm.statistic(2), norm.statistic(3), norm.term(4, 1));
}

}  // namespace

std::vector<OpenclOp> norm_ops() {
  return {
      {{"_softmax"}, softmax<Softmax::kPlain>, 3},
      {{"_safe_softmax"}, softmax<Softmax::kSafe>, 3},
      {{"_log_softmax"}, softmax<Softmax::kLogarithmic>, 3},
      {{"_softmax_backward_data"}, softmax_backward<Softmax::kPlain>, 2},
      {{"_log_softmax_backward_data"}, softmax_backward<Softmax::kLogarithmic>, 2},
      {{"native_layer_norm"}, layer_norm, 7},
      {{"native_layer_norm_backward"}, layer_norm_backward, 5},
      {{"native_batch_norm", "_native_batch_norm_legit"}, batch_norm, 9},
      {{"native_batch_norm_backward"}, batch_norm_backward, 5},
      {{"native_group_norm"}, group_norm, 7},
      {{"native_group_norm_backward"}, group_norm_backward, 5},
  };
}

}  // namespace torch_accel::device::opencl_ops
