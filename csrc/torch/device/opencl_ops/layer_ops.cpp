// Matrix products, convs and pools.

#include <ATen/ops/avg_pool2d_meta_dispatch.h>
#include <ATen/ops/max_pool2d_with_indices_meta_dispatch.h>

#include "engines/opencl/elementwise.h"
#include "engines/opencl/products.h"
#include "engines/opencl/reduce.h"
#include "engines/opencl/windows.h"
#include "torch/device/opencl_ops/registry.h"

namespace torch_accel::device::opencl_ops {
namespace {

using c10::MemoryFormat;

// Ops with more than two arguments have an addend before the factors, and beta and alpha after.
size_t first_factor(trace::Arguments arguments) { return arguments.size() > 2 ? 1 : 0; }

Values product(const Call& call, int64_t left_rank, int64_t right_rank) {
  const size_t first = first_factor(call.arguments);
  Array a = call.reals(first);
  Array b = call.reals(first + 1, a.type);
  require(a.rank() == left_rank && b.rank() == right_rank, kOtherShapes);
  Shape shape(a.sizes.begin(), a.sizes.end() - 1);
  if (right_rank > 1) shape.push_back(b.sizes.back());
  Array addend;
  double beta = 0;
  double alpha = 1;
  if (first == 1) {
    addend = call.reals(0, a.type);
    require(ops::broadcast(shape, addend.sizes) == shape, kOtherShapes);
    beta = std::get<double>(constant_for(call[3].toScalar(), at::kFloat).value);
    alpha = std::get<double>(constant_for(call[4].toScalar(), at::kFloat).value);
    require(alpha != 0, "alpha is zero");
  }
  if (right_rank == 1) {
    b = b.widened(1);
    addend = addend.widened(addend.rank());
  }
  if (left_rank == 2) {
    a = a.widened(0);
    b = b.widened(0);
  }
  require(a.sizes[0] == b.sizes[0] && a.sizes[2] == b.sizes[1], kOtherShapes);
  const Result result = call.make(shape, call.tensor(first).scalar_type());
  ops::multiply(call.runner, result.array.reshaped({a.sizes[0], a.sizes[1], b.sizes[2]}), a, b,
                addend, beta, alpha);
  return {result.tensor};
}

Values activated_product(const Call& call) {
  Values results = product(call, 2, 2);
  const Array result = call.array(results[0].toTensor());
  ops::map(call.runner, result, call[5].toBool() ? ops::Function::gelu : ops::Function::relu,
           {result});
  return results;
}

double work_of_product(trace::Arguments arguments) {
  const at::Tensor& a = arguments[first_factor(arguments)].toTensor();
  const at::Tensor& b = arguments[first_factor(arguments) + 1].toTensor();
  return static_cast<double>(a.numel()) * static_cast<double>(b.dim() > 1 ? b.size(-1) : 1);
}

// A value for each spatial axis; a lone axis is the second.
std::array<int, 2> pair_of(const c10::IValue& list, size_t axes, int least) {
  constexpr int64_t kLargest = 1 << 20;
  const Shape values = list.toIntVector();
  require(values.size() == 1 || values.size() == axes, kOtherShapes);
  for (const int64_t value : values) {
    require(value >= least && value <= kLargest, "a window's setting is out of range");
  }
  return {axes == 1 ? least : static_cast<int>(values.front()), static_cast<int>(values.back())};
}

// The arguments that a conv and its gradient share: the input, the weight, one that differs, and
// then the stride and the rest.
class Conv {
 public:
  Conv(const Call& call, size_t first)
      : is_transposed(call[first + 6].toBool()), call_(call), input_(call.tensor(first)) {
    const at::Tensor& weight = call.tensor(first + 1);
    require((input_.dim() == 3 || input_.dim() == 4) && weight.dim() == input_.dim(),
            "it has only convs of one and two axes");
    x = as_images(call.reals(first));
    filter = as_images(call.reals(first + 1, x.type));
    if (input_.suggest_memory_format() == MemoryFormat::ChannelsLast ||
        weight.suggest_memory_format() == MemoryFormat::ChannelsLast) {
      format_ = MemoryFormat::ChannelsLast;
    }
    const int64_t groups = window.groups = call[first + 8].toInt();
    require(groups > 0 && filter.sizes[0] % groups == 0 &&
                x.sizes[1] == (is_transposed ? filter.sizes[0] : filter.sizes[1] * groups),
            kOtherShapes);
    output_sizes = {x.sizes[0], is_transposed ? filter.sizes[1] * groups : filter.sizes[0]};

    const size_t axes = input_.dim() - 2;
    const auto stride = pair_of(call[first + 3], axes, 1);
    const auto padding = pair_of(call[first + 4], axes, 0);
    const auto dilation = pair_of(call[first + 5], axes, 1);
    const auto extra = pair_of(call[first + 7], axes, 0);
    for (size_t i = 0; i < 2; ++i) {
      window.axes.at(i) = {static_cast<int>(filter.sizes[2 + i]), stride.at(i), padding.at(i),
                           dilation.at(i)};
      const int64_t size = size_after(x.sizes[2 + i], window.axes.at(i), extra.at(i));
      if (i == 1 || axes == 2) output_sizes.push_back(size);
    }
  }

  static Array as_images(const Array& array) {
    return array.rank() == 3 ? array.widened(2) : array;
  }

  [[nodiscard]] Result make(c10::IntArrayRef sizes) const {
    const Result made = call_.make(sizes, input_.scalar_type(), format_);
    return {made.tensor, as_images(made.array)};
  }

  const bool is_transposed;
  Array x;
  Array filter;
  ops::Window window;
  Shape output_sizes;

 private:
  [[nodiscard]] int64_t size_after(int64_t size, const ops::arguments::Axis& axis,
                                   int extra) const {
    const int64_t reach = int64_t{axis.dilation} * (axis.size - 1) + 1 - 2 * axis.padding;
    require(is_transposed ? extra < std::max(axis.stride, axis.dilation) : size >= reach,
            kOtherShapes);
    const int64_t result =
        is_transposed ? (size - 1) * axis.stride + reach + extra : (size - reach) / axis.stride + 1;
    require(result > 0 && std::abs(reach) < ops::kMostExactFloat, kOtherShapes);
    return result;
  }

  const Call& call_;
  const at::Tensor& input_;
  MemoryFormat format_ = MemoryFormat::Contiguous;
};

Values convolution(const Call& call) {
  const Conv conv(call, 0);
  Array bias = Array::constant(0.0);
  if (call.has(2)) {
    bias = call.reals(2, conv.x.type);
    require(bias.sizes == Shape{conv.output_sizes[1]}, kOtherShapes);
    bias = bias.along(1, 4);
  }
  const auto [tensor, y] = conv.make(conv.output_sizes);
  if (!conv.is_transposed) {
    ops::convolve(call.runner, y, conv.x, conv.filter, bias, conv.window);
    return {tensor};
  }
  ops::convolve_back(call.runner, y, conv.x, conv.filter, conv.window);
  if (call.has(2)) ops::map(call.runner, y, ops::Function::add, {y, bias, Array::constant(1.0)});
  return {tensor};
}

Values convolution_backward(const Call& call) {
  const Conv conv(call, 1);
  require(call.tensor(0).sizes() == conv.output_sizes, kOtherShapes);
  const Array gradient = Conv::as_images(call.reals(0, conv.x.type));
  const c10::List<bool> wanted = call.arguments.back().toBoolList();
  Result of_input;
  Result of_weight;
  Result of_bias;
  if (wanted.get(0)) {
    of_input = conv.make(call.tensor(1).sizes());
    conv.is_transposed
        ? ops::convolve(call.runner, of_input.array, gradient, conv.filter, {}, conv.window)
        : ops::convolve_back(call.runner, of_input.array, gradient, conv.filter, conv.window);
  }
  if (wanted.get(1)) {
    of_weight = conv.make(call.tensor(2).sizes());
    ops::filter_gradient(call.runner, of_weight.array, conv.is_transposed ? gradient : conv.x,
                         conv.is_transposed ? conv.x : gradient, conv.window);
  }
  if (wanted.get(2)) {
    of_bias = call.make({gradient.sizes[1]}, call.tensor(0).scalar_type());
    ops::reduce(call.runner, of_bias.array.along(1, 4), {}, {gradient});
  }
  return {of_input.tensor, of_weight.tensor, of_bias.tensor};
}

// As if it had no stride. The weight follows the input.
template <size_t First, int Passes>
double work_of_conv(trace::Arguments arguments) {
  const at::Tensor& x = arguments[First].toTensor();
  const int64_t positions = x.dim() < 2 || x.numel() == 0 ? 0 : x.numel() / x.size(1);
  return Passes * static_cast<double>(positions) *
         static_cast<double>(arguments[First + 1].toTensor().numel());
}

enum class Pooling : uint8_t { kMaximum, kAverage, kAdaptive };

// The arguments that a pool and its gradient share, from the input on.
class Pool {
 public:
  Pool(const Call& call, size_t first, Pooling kind) : call_(call), input_(call.tensor(first)) {
    require(input_.dim() == 3 || input_.dim() == 4, kOtherShapes);
    x = as_images(call.reals(first));
    if (kind == Pooling::kAdaptive) {
      const Shape sizes = first == 0 ? call[1].toIntVector() : call.tensor(0).sizes().vec();
      require(sizes.size() == (first == 0 ? 2 : input_.sizes().size()), kOtherShapes);
      output_sizes = input_.sizes().vec();
      std::copy(sizes.end() - 2, sizes.end(), output_sizes.end() - 2);
      require(std::ranges::min(output_sizes) > 0, kOtherShapes);
      return;
    }
    const auto list = [&](size_t index) { return call[first + index].toIntVector(); };
    const bool takes_maximum = kind == Pooling::kMaximum;
    const auto size = pair_of(call[first + 1], 2, 1);
    const auto stride = list(2).empty() ? size : pair_of(call[first + 2], 2, 1);
    const auto padding = pair_of(call[first + 3], 2, 0);
    const auto dilation = takes_maximum ? pair_of(call[first + 4], 2, 1) : std::array{1, 1};
    for (size_t i = 0; i < 2; ++i) {
      window.axes.at(i) = {size.at(i), stride.at(i), padding.at(i), dilation.at(i)};
    }
    // These make ATen's own checks.
    if (takes_maximum) {
      output_sizes =
          std::get<0>(at::meta::max_pool2d_with_indices(input_, list(1), list(2), list(3), list(4),
                                                        call[first + 5].toBool()))
              .sizes()
              .vec();
      return;
    }
    const auto divisor = call[first + 6].toOptional<int64_t>();
    window.counts_padding = call[first + 5].toBool();
    window.divisor = divisor.value_or(0);
    require(std::abs(window.divisor) < ops::kMostExactFloat, "the divisor is too large");
    output_sizes = at::meta::avg_pool2d(input_, list(1), list(2), list(3), call[first + 4].toBool(),
                                        window.counts_padding, divisor)
                       .sizes()
                       .vec();
  }

  static Array as_images(const Array& array) {
    return array.rank() == 3 ? array.widened(0) : array;
  }

  [[nodiscard]] Result make(c10::IntArrayRef sizes, c10::ScalarType dtype) const {
    const Result made = call_.make(sizes, dtype, input_.suggest_memory_format());
    return {made.tensor, as_images(made.array)};
  }

  Array x;
  ops::Window window;
  Shape output_sizes;

 private:
  const Call& call_;
  const at::Tensor& input_;
};

template <Pooling Kind>
Values pool(const Call& call) {
  const Pool pool(call, 0, Kind);
  const Result result = pool.make(pool.output_sizes, call.tensor(0).scalar_type());
  const bool has_places = Kind == Pooling::kMaximum;
  const Result places = has_places ? pool.make(pool.output_sizes, at::kLong) : Result{};
  ops::pool(call.runner, result.array, places.array, pool.x, pool.window);
  return has_places ? Values{result.tensor, places.tensor} : Values{result.tensor};
}

template <Pooling Kind>
Values pool_backward(const Call& call) {
  const Pool pool(call, 1, Kind);
  require(call.tensor(0).sizes() == pool.output_sizes, kOtherShapes);
  Array places;
  if (Kind == Pooling::kMaximum) {
    places = Pool::as_images(call.array(7));
    require(places.type == ops::Type::kLong && call.tensor(7).sizes() == pool.output_sizes,
            kOtherShapes);
  }
  const Result result = pool.make(call.tensor(1).sizes(), call.tensor(1).scalar_type());
  ops::pool_backward(call.runner, result.array, places, Pool::as_images(call.reals(0, pool.x.type)),
                     pool.window);
  return {result.tensor};
}

}  // namespace

std::vector<OpenclOp> layer_ops() {
  const auto product_of = [](std::vector<std::string> names, int64_t left, int64_t right) {
    return OpenclOp{std::move(names), [=](const Call& call) { return product(call, left, right); },
                    1, work_of_product};
  };
  return {
      product_of({"mm", "addmm"}, 2, 2),
      product_of({"bmm", "baddbmm"}, 3, 3),
      product_of({"mv", "addmv"}, 2, 1),
      {{"_addmm_activation"}, activated_product, 3, work_of_product},
      {{"_convolution"}, convolution, 3, work_of_conv<0, 1>},
      {{"convolution_backward"}, convolution_backward, 8, work_of_conv<1, 2>},
      {{"max_pool2d_with_indices"}, pool<Pooling::kMaximum>},
      {{"max_pool2d_with_indices_backward"}, pool_backward<Pooling::kMaximum>},
      {{"avg_pool2d"}, pool<Pooling::kAverage>},
      {{"avg_pool2d_backward"}, pool_backward<Pooling::kAverage>},
      {{"_adaptive_avg_pool2d"}, pool<Pooling::kAdaptive>},
      {{"_adaptive_avg_pool2d_backward"}, pool_backward<Pooling::kAdaptive>},
  };
}

}  // namespace torch_accel::device::opencl_ops
