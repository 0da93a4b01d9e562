// Views, copies, joins and new tensors.

#include <ATen/EmptyTensor.h>
#include <ATen/InferSize.h>
#include <ATen/TensorUtils.h>
#include <ATen/ops/full.h>

#include "torch/trace/any_op.h"
#include "torch/trace/assembly.h"
#include "torch/trace/op_names.h"

namespace torch_accel::trace {
namespace {

using graph::require;
using graph::Shape;

// x, memory format
Values clone(Tracer& tracer, Arguments in) {
  const at::Tensor& x = in[0].toTensor();
  const auto format = in[1].toOptional<at::MemoryFormat>().value_or(at::MemoryFormat::Preserve);
  if (format == at::MemoryFormat::Contiguous)
    return Assembly(x.sizes().vec(), false).add(x).emit(tracer);
  if (format == at::MemoryFormat::ChannelsLast && x.dim() == 4) {
    return Assembly(x.sizes().vec(), true).add(x).emit(tracer);
  }
  require(format == at::MemoryFormat::Preserve, "the copy has a special memory format");
  return Assembly(x.sizes().vec(), preserved_strides(x)).add(x).emit(tracer);
}

Values contiguous(Tracer& tracer, Arguments in) {
  return in[0].toTensor().is_contiguous(in[1].toMemoryFormat()) ? Values{in[0]} : clone(tracer, in);
}

Values cast(Tracer& tracer, const at::Tensor& x, c10::ScalarType dtype) {
  if (x.scalar_type() == dtype) return {x};
  return Assembly(x.sizes().vec(), preserved_strides(x)).add(x).as(dtype).emit(tracer);
}

// x, dtype, non_blocking, copy, memory format
Values to_dtype(Tracer& tracer, Arguments in) {
  require(!in[3].toBool() && in[4].isNone(), "it asks for a copy or a memory format");
  return cast(tracer, in[0].toTensor(), in[1].toScalarType());
}

Values type_as(Tracer& tracer, Arguments in) {
  const auto& [x, model] = std::tie(in[0].toTensor(), in[1].toTensor());
  require(tracer.device_of(x) == tracer.device_of(model), "the device changes");
  return cast(tracer, x, model.scalar_type());
}

// target, source
Values copy(Tracer& tracer, Arguments in) {
  const at::Tensor& target = in[0].toTensor();
  require(target.scalar_type() == in[1].toTensor().scalar_type() &&
              tracer.device_of(target) == tracer.device(),
          "the copy converts");
  const Shape strides = preserved_strides(target);
  tracer.set_stock("copy", in[1], [shape = target.sizes().vec(), strides](const Tensors& source) {
    return Tensors{source[0].new_empty_strided(shape, strides).copy_(source[0])};
  });
  return Assembly(target.sizes().vec(), strides)
      .add(in[1].toTensor().expand_as(target))
      .emit(tracer);
}

Values reshape_to(Tracer& tracer, const at::Tensor& x, c10::IntArrayRef wanted) {
  const Shape shape = at::infer_size(wanted, x.numel());
  if (at::detail::computeStride(x.sizes(), x.strides(), shape)) return {x.view(shape)};
  return Assembly(shape, false).add(x, 0, graph::row_major(x.sizes().vec())).emit(tracer);
}

Values reshape(Tracer& tracer, Arguments in) {
  return reshape_to(tracer, in[0].toTensor(), in[1].toIntVector());
}

Values reshape_as(Tracer& tracer, Arguments in) {
  return reshape_to(tracer, in[0].toTensor(), in[1].toTensor().sizes());
}

// x, first axis, last axis
Values flatten(Tracer& tracer, Arguments in) {
  const at::Tensor& x = in[0].toTensor();
  if (x.is_contiguous()) return {x.flatten(in[1].toInt(), in[2].toInt())};
  const int64_t first = axis_of(in[1].toInt(), x.dim());
  const int64_t last = axis_of(in[2].toInt(), x.dim());
  require(first <= last, "the axes are in the wrong order");
  if (first == last) return {x};
  Shape shape = x.sizes().vec();
  shape.erase(shape.begin() + first, shape.begin() + last);
  shape[first] = -1;
  return reshape_to(tracer, x, shape);
}

Values detach(Tracer& tracer, Arguments in) {
  const at::Tensor result = in[0].toTensor().alias();
  tracer.note_detached(result);
  return {result};
}

// Unsafe only for autograd.
Values unsafe_chunk(Tracer& /*tracer*/, Arguments in) {
  return {in[0].toTensor().chunk(in[1].toInt(), in[2].toInt())};
}

Values join(Tracer& tracer, Tensors pieces, int64_t axis) {
  const bool channels_last = std::ranges::all_of(pieces, is_channels_last);
  const c10::ScalarType dtype = pieces.back().scalar_type();
  // ATen skips an empty vector, which is how a cache often starts.
  const auto adds_nothing = [&](const at::Tensor& piece) {
    return piece.numel() == 0 && piece.scalar_type() == dtype &&
           tracer.device_of(piece) == tracer.device();
  };
  std::erase_if(pieces,
                [&](const at::Tensor& piece) { return piece.dim() == 1 && adds_nothing(piece); });
  require(!pieces.empty() && pieces.back().scalar_type() == dtype, "there is nothing to join");
  axis = axis_of(axis, pieces.front().dim());
  Shape shape = pieces.front().sizes().vec();
  int64_t total = 0;
  for (const at::Tensor& piece : pieces) {
    require(piece.dim() == std::ssize(shape), "the pieces differ in their axes");
    total += shape[axis] = piece.size(axis);
    require(piece.sizes() == shape, "the pieces differ in their shapes");
  }
  shape[axis] = total;
  Assembly result(shape, channels_last);
  int64_t position = 0;
  for (const at::Tensor& piece : pieces) {
    if (!adds_nothing(piece)) result.add(piece, position * result.strides()[axis]);
    position += piece.size(axis);
  }
  return result.emit(tracer);
}

template <bool AddsAxis>
Values cat(Tracer& tracer, Arguments in) {
  Tensors pieces = in[0].toTensorVector();
  require(!pieces.empty(), "there is nothing to join");
  if (AddsAxis) {
    for (at::Tensor& piece : pieces) piece = piece.unsqueeze(in[1].toInt());
  }
  return join(tracer, std::move(pieces), in[1].toInt());
}

// table, indices, and what only gradients need
Values embedding(Tracer& tracer, Arguments in) {
  // Its dummy for ATen must not fill a whole table.
  if (in[1].toTensor().scalar_type() != at::kLong && tracer.takes_any_op())
    return trace_any_op(tracer, handle_of("embedding"), in);
  Values rows = tracer.emit(graph::Op::kGather, tracer.values_of(in.slice(0, 2)));
  tracer.keep(rows[0].toTensor());
  return rows;
}

// x, counts. Each axis gets one before it, along which the source stands still.
Values repeat(Tracer& tracer, Arguments in) {
  at::Tensor x = in[0].toTensor();
  const Shape counts = in[1].toIntVector();
  require(std::ssize(counts) >= x.dim(), "there are fewer counts than axes");
  while (x.dim() < std::ssize(counts)) x = x.unsqueeze(0);
  constexpr double kMostElements = 0x1p40;
  auto elements = static_cast<double>(x.numel());
  for (const int64_t count : counts) {
    elements *= static_cast<double>(count);
    require(elements > 0 && elements < kMostElements, "the result is empty or impossibly large");
  }
  Shape shape;
  Shape paired;
  for (int64_t axis = 0; axis < std::ssize(counts); ++axis) {
    paired.insert(paired.end(), {counts[axis], x.size(2 * axis)});
    shape.push_back(counts[axis] * paired.back());
    x = x.unsqueeze(2 * axis);
  }
  return Assembly(shape, false).add(x.expand(paired), 0, graph::row_major(paired)).emit(tracer);
}

// x, shifts, axes
Values roll(Tracer& tracer, Arguments in) {
  const at::Tensor& x = in[0].toTensor();
  const Shape shifts = in[1].toIntVector();
  const Shape axes = in[2].toIntVector();
  require(shifts.size() == 1 && axes.size() == 1 && x.numel() > 0,
          "it rolls other than along one axis");
  const int64_t axis = axis_of(axes[0], x.dim());
  const int64_t length = x.size(axis);
  const int64_t start = (length - shifts[0] % length) % length;
  if (start == 0) return join(tracer, {x}, axis);
  return join(tracer, {x.narrow(axis, start, length - start), x.narrow(axis, 0, start)}, axis);
}

// Of a shuffle of [N, C, H, W]. It sets the count of pieces, and so of launches on textures.
int64_t shuffle_factor(Arguments in) {
  constexpr int64_t kMostFactor = 8;
  const int64_t factor = in[1].toInt();
  require(in[0].toTensor().dim() == 4 && factor > 0 && factor <= kMostFactor,
          "the shuffle has an unusual input or factor");
  return factor;
}

// x, factor
template <bool Spreads>
Values pixel_shuffle(Tracer& tracer, Arguments in) {
  const at::Tensor& x = in[0].toTensor();
  const int64_t factor = shuffle_factor(in);
  const int64_t phases = factor * factor;
  require(Spreads ? x.size(1) % phases == 0 : x.size(2) % factor == 0 && x.size(3) % factor == 0,
          "the factor does not divide the input");
  const auto scaled = [&](int64_t axis, int64_t by) {
    return Spreads == (axis != 1) ? x.size(axis) * by : x.size(axis) / by;
  };
  Assembly result({x.size(0), scaled(1, phases), scaled(2, factor), scaled(3, factor)},
                  is_channels_last(x));
  const Shape to = result.strides();
  for (int64_t phase = 0; phase < phases; ++phase) {
    const int64_t row = phase / factor;
    const int64_t column = phase % factor;
    if (Spreads) {
      result.add(x.slice(1, phase, {}, phases), row * to[2] + column * to[3],
                 {to[0], to[1], to[2] * factor, to[3] * factor});
    } else {
      result.add(x.slice(2, row, {}, factor).slice(3, column, {}, factor), phase * to[1],
                 {to[0], to[1] * phases, to[2], to[3]});
    }
  }
  return result.emit(tracer);
}

// x, groups
Values channel_shuffle(Tracer& tracer, Arguments in) {
  const at::Tensor& x = in[0].toTensor();
  const int64_t groups = shuffle_factor(in);
  require(x.size(1) % groups == 0, "the groups do not divide the channels");
  Assembly result(x.sizes().vec(), is_channels_last(x));
  const Shape to = result.strides();
  const int64_t size = x.size(1) / groups;
  for (int64_t group = 0; group < groups; ++group) {
    result.add(x.narrow(1, group * size, size), group * to[1],
               {to[0], to[1] * groups, to[2], to[3]});
  }
  return result.emit(tracer);
}

// `options` are dtype, layout, device and pin_memory.
Values filled(Tracer& tracer, const Shape& shape, const Shape& strides, int64_t value,
              Arguments options, c10::ScalarType dtype, c10::Device device) {
  dtype = options[0].toOptional<c10::ScalarType>().value_or(dtype);
  device = options[2].toOptional<c10::Device>().value_or(device);
  require(options[1].toOptional<c10::Layout>().value_or(at::kStrided) == at::kStrided &&
              !options[3].toOptional<bool>().value_or(false) &&
              (device.is_cpu() || device == tracer.device()),
          "a new tensor is sparse, pinned or on another device");
  const at::Tensor model = at::detail::empty_strided_meta(shape, strides, dtype);
  tracer.set_stock("full", {}, [=](const Tensors& /*none*/) {
    return Tensors{at::full(shape, value, at::TensorOptions(dtype).device(device))};
  });
  if (dtype != at::kFloat || device != tracer.device() || model.numel() == 0) {
    return tracer.emit_opaque("a new tensor is empty, or of another type or device", {model},
                              device);
  }
  return Assembly(shape, strides).over(static_cast<float>(value)).emit(tracer);
}

// shape, options...
template <int64_t Value>
Values full(Tracer& tracer, Arguments in) {
  const Shape shape = in[0].toIntVector();
  return filled(tracer, shape, graph::row_major(shape), Value, in.slice(1),
                c10::get_default_dtype_as_scalartype(), c10::kCPU);
}

// x, shape, options...
Values new_zeros(Tracer& tracer, Arguments in) {
  const at::Tensor& x = in[0].toTensor();
  const Shape shape = in[1].toIntVector();
  return filled(tracer, shape, graph::row_major(shape), 0, in.slice(2), x.scalar_type(),
                tracer.device_of(x));
}

// x, options..., memory format
template <int64_t Value>
Values full_like(Tracer& tracer, Arguments in) {
  const at::Tensor& x = in[0].toTensor();
  require(in[5].isNone(), "a new tensor has a special memory format");
  return filled(tracer, x.sizes().vec(), preserved_strides(x), Value, in.slice(1), x.scalar_type(),
                tracer.device_of(x));
}

constexpr auto kLayoutRows = std::to_array<OpRow>({
    {"alias", kView},
    {"chunk", kView},
    {"expand", kView},
    {"expand_as", kView},
    {"mT", kView},
    {"movedim.int", kView},
    {"movedim.intlist", kView},
    {"narrow", kView},
    {"numpy_T", kView},
    {"permute", kView},
    {"select.int", kView},
    {"slice.Tensor", kView},
    {"split.Tensor", kView},
    {"split.sizes", kView},
    {"split_with_sizes", kView},
    {"squeeze", kView},
    {"squeeze.dim", kView},
    {"squeeze.dims", kView},
    {"swapaxes", kView},
    {"swapdims", kView},
    {"t", kView},
    {"transpose.int", kView},
    {"unbind.int", kView},
    {"unflatten.int", kView},
    {"unfold", kView},
    {"unsqueeze", kView},
    {"view", kView},
    {"view_as", kView},
    {"unsafe_chunk", kView, unsafe_chunk},
    {"detach", kView, detach},
    {"contiguous", kView, contiguous},
    {"flatten.using_ints", kView, flatten},
    {"reshape", kView, reshape},
    {"reshape_as", kView, reshape_as},
    {"to.dtype", kView, to_dtype},
    {"type_as", kView, type_as},
    {"pixel_shuffle", kPure, pixel_shuffle<true>},
    {"pixel_unshuffle", kPure, pixel_shuffle<false>},
    {"channel_shuffle", kPure, channel_shuffle},
    {"embedding", kPure, embedding},
    {"repeat", kPure, repeat},
    {"roll", kPure, roll},
    {"clone", kPure, clone},
    {"copy", kStrict, copy},
    {"cat", kPure, cat<false>},
    {"concat", kPure, cat<false>},
    {"stack", kPure, cat<true>},
    {"zeros", kStrict, full<0>},
    {"ones", kStrict, full<1>},
    {"new_zeros", kStrict, new_zeros},
    {"zeros_like", kStrict, full_like<0>},
    {"ones_like", kStrict, full_like<1>},
});

}  // namespace

std::span<const OpRow> layout_rows() { return kLayoutRows; }

}  // namespace torch_accel::trace
