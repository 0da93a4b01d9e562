#include "torch/trace/assembly.h"

namespace torch_accel::trace {
namespace {

using c10::IValue;
using graph::require;
using graph::Shape;

// x, amounts from the last axis on, value
Values constant_pad(Tracer& tracer, Arguments in) {
  constexpr int64_t kMostPadding = int64_t{1} << 16;
  const at::Tensor& x = in[0].toTensor();
  const Shape amounts = in[1].toIntVector();
  require(amounts.size() % 2 == 0 && std::ssize(amounts) <= std::min<int64_t>(2 * x.dim(), 6),
          "the padding has an unusual length");
  Shape shape = x.sizes().vec();
  for (size_t i = 0; i < amounts.size(); ++i) {
    require(amounts[i] >= 0 && amounts[i] < kMostPadding, "the padding is negative or large");
    shape[shape.size() - 1 - i / 2] += amounts[i];
  }
  // U-Nets pad by nothing whenever their sizes are even.
  if (x.sizes() == shape) return Assembly(shape, preserved_strides(x)).add(x).emit(tracer);
  Assembly result(shape, is_channels_last(x));
  int64_t offset = 0;
  for (size_t i = 0; i < amounts.size(); i += 2)
    offset += amounts[i] * result.strides()[shape.size() - 1 - i / 2];
  return result.over(number(in[2])).add(x, offset).emit(tracer);
}

enum class Edge : uint8_t { kReflect, kReplicate, kCircular };

// A part of the input, and where it goes in a padded result.
struct Piece {
  at::Tensor source;
  int64_t offset;
  Shape strides;
};

// What `piece` adds along `axis`: the edge before it, itself, and the edge after it.
void pad_axis(const Piece& piece, Edge edge, int64_t axis, int64_t before, int64_t after,
              std::vector<Piece>& pieces) {
  const auto& [x, offset, strides] = piece;
  const int64_t length = x.size(axis);
  require(std::min(before, after) >= 0 && std::max(before, after) < length,
          "the padding is negative or large");
  const auto add_edge = [&](int64_t amount, int64_t at, bool leads) {
    if (amount == 0) return;
    Piece& added = pieces.emplace_back(Piece{x, offset + at * strides[axis], strides});
    if (edge == Edge::kCircular) {
      added.source = x.narrow(axis, leads ? length - amount : 0, amount);
    } else if (edge == Edge::kReplicate) {
      Shape shape = x.sizes().vec();
      shape[axis] = amount;
      added.source = x.narrow(axis, leads ? 0 : length - 1, 1).expand(shape);
    } else {
      added.source = x.narrow(axis, leads ? 1 : length - 1 - amount, amount);
      added.offset += (amount - 1) * strides[axis];
      added.strides[axis] = -strides[axis];
    }
  };
  add_edge(before, 0, true);
  add_edge(after, before + length, false);
  pieces.push_back({x, offset + before * strides[axis], strides});
}

// x, amounts from the last axis on
template <Edge Kind, int64_t Axes>
Values edge_pad(Tracer& tracer, Arguments in) {
  const at::Tensor& x = in[0].toTensor();
  const Shape amounts = in[1].toIntVector();
  require(std::ssize(amounts) == 2 * Axes && (x.dim() == Axes + 1 || x.dim() == Axes + 2),
          "the padding has other axes than expected");
  Shape shape = x.sizes().vec();
  for (size_t i = 0; i < amounts.size(); ++i) shape[shape.size() - 1 - i / 2] += amounts[i];
  Assembly result(shape, Kind != Edge::kCircular && is_channels_last(x));
  std::vector<Piece> pieces{{x, 0, result.strides()}};
  for (int64_t i = 0; i < Axes; ++i) {
    for (const Piece& piece : std::exchange(pieces, {})) {
      pad_axis(piece, Kind, x.dim() - 1 - i, amounts[2 * i], amounts[2 * i + 1], pieces);
    }
  }
  for (const auto& [source, offset, strides] : pieces) result.add(source, offset, strides);
  return result.emit(tracer);
}

template <Edge Kind>
Values any_edge_pad(Tracer& tracer, Arguments in) {
  const bool is_1d = in[1].toListRef().size() == 2;
  return is_1d ? edge_pad<Kind, 1>(tracer, in) : edge_pad<Kind, 2>(tracer, in);
}

// x, amounts, mode, value
Values pad(Tracer& tracer, Arguments in) {
  const std::string& mode = in[2].toStringRef();
  if (mode == "constant")
    return constant_pad(tracer, {in[0], in[1], in[3].isNone() ? IValue(0) : in[3]});
  require(in[3].isNone() || number(in[3]) == 0, "the padding has a value that it does not use");
  if (mode == "reflect") return any_edge_pad<Edge::kReflect>(tracer, in);
  if (mode == "replicate") return any_edge_pad<Edge::kReplicate>(tracer, in);
  require(mode == "circular", "the padding is of another mode");
  return any_edge_pad<Edge::kCircular>(tracer, in);
}

constexpr auto kPaddingRows = std::to_array<OpRow>({
    {"pad", kPure, pad},
    {"constant_pad_nd", kPure, constant_pad},
    {"reflection_pad1d", kPure, edge_pad<Edge::kReflect, 1>},
    {"reflection_pad2d", kPure, edge_pad<Edge::kReflect, 2>},
    {"replication_pad1d", kPure, edge_pad<Edge::kReplicate, 1>},
    {"replication_pad2d", kPure, edge_pad<Edge::kReplicate, 2>},
});

}  // namespace

std::span<const OpRow> padding_rows() { return kPaddingRows; }

}  // namespace torch_accel::trace
