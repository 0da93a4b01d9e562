#include "aten/tracer.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/jit_type.h>

#include <unordered_set>

namespace torch_accel::aten {
namespace {

using c10::IValue;

// False if a list is met that `seen` already holds.
bool collect_lists(const IValue& value, std::unordered_set<const void*>& seen) {
  if (value.isList() && !seen.insert(value.internalToPointer()).second) return false;
  if (!value.isList() && !value.isTuple()) return true;
  const auto items =
      value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
  return std::ranges::all_of(items, [&](const IValue& item) { return collect_lists(item, seen); });
}

}  // namespace

graph::Value describe(const at::Tensor& tensor, c10::Device device) {
  const bool channels_last =
      tensor.dim() == 4 && tensor.suggest_memory_format() == at::MemoryFormat::ChannelsLast;
  return {tensor.sizes().vec(),
          channels_last ? graph::Order::kChannelsLast : graph::Order::kRowMajor,
          tensor.is_contiguous(channels_last ? at::MemoryFormat::ChannelsLast
                                             : at::MemoryFormat::Contiguous),
          tensor.scalar_type() == at::kFloat && tensor.device() == device};
}

IValue replace_tensors(const IValue& value,
                       const std::function<at::Tensor(const at::Tensor&)>& change) {
  if (value.isTensor() && value.toTensor().defined()) return change(value.toTensor());
  if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const IValue& item : value.toListRef()) list.push_back(replace_tensors(item, change));
    return list;
  }
  if (!value.isTuple()) return value;
  Values items;
  for (const IValue& item : value.toTupleRef().elements()) {
    items.push_back(replace_tensors(item, change));
  }
  return c10::ivalue::Tuple::create(std::move(items));
}

IValue Tracer::add_input(const IValue& argument) {
  return inputs_.emplace_back(replace_tensors(argument, [this](const at::Tensor& tensor) {
    graph::require(!tensor.is_complex(), "an input is complex");
    graph::require(tensor.is_cpu() || tensor.device() == device_, "inputs are on two devices");
    return placeholder(builder_.input(describe(tensor, device_)), tensor.scalar_type());
  }));
}

graph::ValueId Tracer::value_of(const IValue& placeholder) const {
  if (placeholder.isNone() || !placeholder.toTensor().defined()) return graph::kAbsent;
  return meanings_.at(placeholder.unsafeToTensorImpl());
}

const graph::Shape& Tracer::shape_of(const IValue& placeholder) const {
  return builder_.graph()[value_of(placeholder)].shape;
}

at::Tensor Tracer::placeholder(graph::ValueId id, c10::ScalarType dtype) {
  const at::Tensor& tensor =
      placeholders_.emplace_back(at::detail::empty_meta(builder_.graph()[id].shape, dtype));
  meanings_[tensor.unsafeGetTensorImpl()] = id;
  return tensor;
}

void Tracer::assign(const at::Tensor& placeholder, graph::ValueId id) {
  graph::ValueId& meaning = meanings_.at(placeholder.unsafeGetTensorImpl());
  const graph::Graph& graph = builder_.graph();
  graph::require(!graph.is_input(meaning), "an in-place op writes a tensor from outside");
  graph::require(graph[meaning].shape == graph[id].shape, "an in-place op would change a shape");
  meaning = id;
}

Tracer::Trace Tracer::finish(Values results) && {
  // Each call makes its result lists anew, which is wrong for a list with two names.
  std::unordered_set<const void*> lists;
  for (const IValue& input : inputs_) collect_lists(input, lists);
  Meanings meanings;
  std::vector<graph::ValueId> outputs;
  for (const IValue& result : results) {
    graph::require(collect_lists(result, lists), "a list is returned under two names");
    replace_tensors(result, [&](const at::Tensor& tensor) {
      outputs.push_back(value_of(tensor));
      meanings[tensor.unsafeGetTensorImpl()] = outputs.back();
      return tensor;
    });
  }
  return {std::move(builder_).finish(std::move(outputs)), std::move(results), std::move(meanings)};
}

}  // namespace torch_accel::aten
