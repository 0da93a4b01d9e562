#pragma once

#include "torch/trace/op_table.h"

namespace torch_accel::trace {

// A new tensor, and the pieces that it is made of.
class Assembly {
 public:
  Assembly(graph::Shape shape, graph::Shape strides)
      : result_{std::move(shape), std::move(strides)} {}
  Assembly(const graph::Shape& shape, bool channels_last)
      : Assembly(shape, graph::image_strides(shape, channels_last)) {}

  [[nodiscard]] const graph::Shape& strides() const { return result_.strides; }

  Assembly& add(const at::Tensor& piece, int64_t offset, graph::Shape strides) {
    pieces_.emplace_back(piece);
    params_.places.push_back({offset, std::move(strides)});
    return *this;
  }
  Assembly& add(const at::Tensor& piece, int64_t offset = 0) {
    return add(piece, offset, strides());
  }
  Assembly& over(float background) {
    params_.background = background;
    return *this;
  }

  // Without this, the pieces must have one type, which the result gets.
  Assembly& as(c10::ScalarType dtype) {
    dtype_ = dtype;
    return *this;
  }

  Values emit(Tracer& tracer) const {
    graph::Value result = result_;
    const c10::ScalarType dtype =
        dtype_.value_or(pieces_.empty() ? at::kFloat : pieces_[0].toTensor().scalar_type());
    for (const c10::IValue& piece : pieces_)
      graph::require(dtype_ || piece.toTensor().scalar_type() == dtype,
                     "the pieces differ in their types");
    result.type = type_of(dtype);
    return tracer.emit(graph::Op::kAssemble, tracer.values_of(pieces_), params_, {result});
  }

 private:
  graph::Value result_;
  std::optional<c10::ScalarType> dtype_;
  Values pieces_;
  graph::AssembleParams params_;
};

inline bool is_channels_last(const at::Tensor& x) {
  return graph::is_channels_last({x.sizes().vec(), x.strides().vec()});
}

inline graph::Shape preserved_strides(const at::Tensor& x) {
  const graph::Value value{x.sizes().vec(), x.strides().vec()};
  return x.is_non_overlapping_and_dense()
             ? value.strides
             : graph::elementwise_strides(value.shape, std::array{&value});
}

}  // namespace torch_accel::trace
