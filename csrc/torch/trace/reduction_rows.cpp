// Reductions, softmax and norms.

#include "core/arithmetic.h"
#include "torch/trace/assembly.h"

namespace torch_accel::trace {
namespace {

using c10::IValue;
using graph::Op;
using graph::require;
using Reduction = graph::ReduceParams::Kind;

// x, axes, keepdim, and perhaps a dtype. No axes means all.
template <Reduction Kind>
Values reduce(Tracer& tracer, Arguments in) {
  require(in.size() == 3 || in[3].isNone(), "the reduction changes the type");
  const int64_t rank = in[0].toTensor().dim();
  const graph::Shape listed = in[1].isNone() ? graph::Shape{} : in[1].toIntVector();
  std::vector<bool> axes(rank, listed.empty());
  for (const int64_t axis : listed) {
    require(!axes[axis_of(axis, rank)], "an axis is named twice");
    axes[axis_of(axis, rank)] = true;
  }
  return tracer.emit(Op::kReduce, {tracer.value_of(in[0])},
                     graph::ReduceParams{Kind, axes, in[2].toBool()});
}

// x, axis, keepdim
Values max_with_indices(Tracer& tracer, Arguments in) {
  const IValue largest =
      reduce<Reduction::kMax>(tracer, {in[0], graph::Shape{in[1].toInt()}, in[2]})[0];
  return with_indices(tracer, largest, in[0],
                      [axis = in[1].toInt(), keeps = in[2].toBool()](const at::Tensor& x) {
                        return std::get<1>(x.max(axis, keeps));
                      });
}

// x, dtype
template <Reduction Kind>
Values reduce_all(Tracer& tracer, Arguments in) {
  return reduce<Kind>(tracer, {in[0], {}, false, in[1]});
}

// x, order, axes, keepdim, and perhaps a dtype
Values vector_norm(Tracer& tracer, Arguments in) {
  require(number(in[1]) == 2, "the norm is not Euclidean");
  return reduce<Reduction::kEuclidean>(tracer,
                                       {in[0], in[2], in[3], in.size() > 4 ? in[4] : IValue()});
}

// x, axis, dtype
template <bool Logarithmic>
Values softmax(Tracer& tracer, Arguments in) {
  const at::Tensor& x = in[0].toTensor();
  const auto dtype = in[2].toOptional<c10::ScalarType>().value_or(x.scalar_type());
  require(dtype == x.scalar_type() || dtype == at::kFloat, "the softmax narrows the type");
  return tracer.emit(Op::kSoftmax, {tracer.value_of(x)},
                     graph::SoftmaxParams{axis_of(in[1].toInt(), x.dim()), Logarithmic},
                     {{.shape = {}, .type = type_of(dtype)}});
}

// x, weight, bias, mean, variance, training, momentum, eps
Values batch_norm(Tracer& tracer, Arguments in) {
  // Not Unplannable: an opaque step may be dropped, and this one updates its statistics.
  if (in[5].toBool())
    throw std::invalid_argument("batch_norm uses the batch's own statistics; call eval()");
  return tracer.emit(Op::kBatchNorm, tracer.values_of(in.slice(0, 5)),
                     graph::NormParams{in[7].toDouble()});
}

// As an exported graph has it: x, weight, bias, mean, variance, momentum, eps -> y, two empty ones
Values exported_batch_norm(Tracer& tracer, Arguments in) {
  tracer.rename_next("batch_norm");
  Values results = tracer.emit(Op::kBatchNorm, tracer.values_of(in.slice(0, 5)),
                               graph::NormParams{in[6].toDouble()});
  for (int i = 0; i < 2; ++i) {
    results.push_back(
        find_op("new_zeros").value()(tracer, {in[0], graph::Shape{0}, {}, {}, {}, {}})[0]);
  }
  return results;
}

bool is_given(const IValue& tensor) { return tensor.isTensor() && tensor.toTensor().defined(); }

// x, trailing shape, weight, bias, eps
template <bool Centers>
Values layer_norm(Tracer& tracer, Arguments in) {
  const graph::Shape trailing = in[1].toIntVector();
  const auto shape = in[0].toTensor().sizes();
  require(!trailing.empty() && trailing.size() <= shape.size() &&
              shape.slice(shape.size() - trailing.size()) == trailing,
          "the norm's shape does not match its input");
  for (const IValue& term : in.slice(2, 2)) {
    require(!is_given(term) || term.toTensor().sizes() == trailing,
            "the norm's terms do not match its shape");
  }
  return tracer.emit(Op::kNormalize, tracer.values_of({in[0], in[2], in[3]}),
                     graph::NormParams{in[4].toDouble(), core::product(trailing), Centers});
}

// x, trailing shape, weight, eps
Values rms_norm(Tracer& tracer, Arguments in) {
  const double epsilon = in[3].toOptional<double>().value_or(std::numeric_limits<float>::epsilon());
  return layer_norm<false>(tracer, {in[0], in[1], in[2], {}, epsilon});
}

// x, groups, weight, bias, eps
Values norm_by_groups(Tracer& tracer, Arguments in) {
  const at::Tensor& x = in[0].toTensor();
  const int64_t groups = in[1].toInt();
  require(x.dim() >= 2 && x.numel() > 0 && groups > 0 && x.size(1) % groups == 0,
          "the norm has an unusual input");
  graph::Shape channels(x.dim() - 1, 1);
  channels.front() = x.size(1);
  const auto by_channel = [&](const IValue& term) -> IValue {
    if (!is_given(term)) return {};
    require(term.toTensor().sizes().equals({x.size(1)}),
            "the norm's terms do not match its channels");
    return term.toTensor().view(channels);
  };
  return tracer.emit(Op::kNormalize, tracer.values_of({x, by_channel(in[2]), by_channel(in[3])}),
                     graph::NormParams{in[4].toDouble(), x.numel() / x.size(0) / groups});
}

Values group_norm(Tracer& tracer, Arguments in) {
  const at::Tensor& x = in[0].toTensor();
  require(x.dim() <= 4 || x.is_contiguous(), "the norm has an unusual input");
  if (is_channels_last(x)) tracer.set_next_strides(graph::image_strides(x.sizes().vec(), true));
  return norm_by_groups(tracer, in);
}

// x, weight, bias, mean, variance, whether it uses the input's statistics, momentum, eps
Values instance_norm(Tracer& tracer, Arguments in) {
  if (!in[5].toBool()) return batch_norm(tracer, in);
  // Not Unplannable, as for batch_norm.
  if (is_given(in[3]) || is_given(in[4])) {
    throw std::invalid_argument("instance_norm updates its statistics; call eval()");
  }
  const at::Tensor& x = in[0].toTensor();
  require(x.dim() > 2, "the norm has an unusual input");
  return norm_by_groups(tracer, {x, x.size(1), in[1], in[2], in[7]});
}

constexpr auto kReductionRows = std::to_array<OpRow>({
    {"sum", kPure, reduce_all<Reduction::kSum>},
    {"sum.dim_IntList", kPure, reduce<Reduction::kSum>},
    {"mean", kPure, reduce_all<Reduction::kMean>},
    {"mean.dim", kPure, reduce<Reduction::kMean>},
    {"max.dim", kPure, max_with_indices},
    {"amax", kPure, reduce<Reduction::kMax>},
    {"linalg_vector_norm", kPure, vector_norm},
    {"norm.ScalarOpt_dim", kPure, vector_norm},
    {"softmax.int", kPure, softmax<false>},
    {"log_softmax.int", kPure, softmax<true>},
    {"batch_norm", kPure, batch_norm},
    {"_native_batch_norm_legit_no_training", kPure, exported_batch_norm},
    {"layer_norm", kPure, layer_norm<true>},
    {"rms_norm", kPure, rms_norm},
    {"group_norm", kPure, group_norm},
    {"instance_norm", kPure, instance_norm},
});

}  // namespace

std::span<const OpRow> reduction_rows() { return kReductionRows; }

}  // namespace torch_accel::trace
