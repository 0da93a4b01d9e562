#pragma once

#include <ATen/core/ivalue.h>

#include <functional>

namespace torch_accel::trace {

using Values = std::vector<c10::IValue>;
using Arguments = c10::ArrayRef<c10::IValue>;
using Tensors = std::vector<at::Tensor>;

using TensorChange = c10::function_ref<at::Tensor(const at::Tensor&)>;

// A copy of `value` with `change` applied to each defined tensor in its lists and tuples, in order.
inline c10::IValue replace_tensors(const c10::IValue& value, TensorChange change) {
  if (value.isTensor() && value.toTensor().defined()) return change(value.toTensor());
  if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue& item : value.toListRef()) list.push_back(replace_tensors(item, change));
    return list;
  }
  if (!value.isTuple()) return value;
  Values items;
  for (const c10::IValue& item : value.toTupleRef().elements()) {
    items.push_back(replace_tensors(item, change));
  }
  return c10::ivalue::Tuple::create(std::move(items));
}

inline Values replace_all_tensors(Arguments values, TensorChange change) {
  Values results;
  results.reserve(values.size());
  for (const c10::IValue& value : values) results.push_back(replace_tensors(value, change));
  return results;
}

inline void append_tensors(Arguments values, Tensors& found) {
  for (const c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) found.push_back(value.toTensor());
    if (value.isList()) append_tensors(value.toListRef(), found);
    if (value.isTuple()) append_tensors(value.toTupleRef().elements(), found);
  }
}

// In the order of `replace_tensors`.
inline Tensors tensors_in(Arguments values) {
  Tensors found;
  found.reserve(values.size());
  append_tensors(values, found);
  return found;
}

}  // namespace torch_accel::trace
