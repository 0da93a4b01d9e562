#include "torch/trace/op_table.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>

#include <cmath>
#include <map>

#include "core/lru_cache.h"
#include "torch/trace/op_names.h"

namespace torch_accel::trace {
namespace {

using c10::IValue;
using graph::require;

// An opaque step is run once on dummies, which for a large product would double the call's time.
constexpr int64_t kLargestOpaqueAnchor = int64_t{1} << 16;
// Beyond this, the inferred strides have to do. They are right for whole images in either layout.
constexpr int64_t kLargestDummyBytes = int64_t{1} << 24;

const OpRow* find_row(const std::string& name) {
  static const auto* rows = [] {
    auto* all = new std::map<std::string_view, const OpRow*>;
    for (const auto& part : {layer_rows(), resampling_rows(), recurrent_rows(), pointwise_rows(),
                             reduction_rows(), layout_rows(), padding_rows()}) {
      for (const OpRow& row : part) all->emplace(row.name, &row);
    }
    return all;
  }();
  const auto found = rows->find(name);
  return found == rows->end() ? nullptr : found->second;
}

c10::OperatorHandle handle_of_row(const OpRow& row) {
  thread_local std::unordered_map<const OpRow*, c10::OperatorHandle> handles;
  const auto found = handles.find(&row);
  return found != handles.end() ? found->second
                                : handles.emplace(&row, handle_of(row.name)).first->second;
}

// The row's op, with arguments whose tensors are given later.
class StockCall {
 public:
  StockCall(const OpRow& row, Arguments arguments)
      : op_(handle_of_row(row)), arguments_(replace_all_tensors(arguments, std::identity())) {}

  [[nodiscard]] Values results(const Tensors& tensors) const {
    auto next = tensors.begin();
    Values stack =
        replace_all_tensors(arguments_, [&](const at::Tensor& /*old*/) { return *next++; });
    op_.callBoxed(stack);
    return stack;
  }
  Tensors operator()(const Tensors& tensors) const { return tensors_in(results(tensors)); }

 private:
  c10::OperatorHandle op_;
  Values arguments_;
};

// Ones, so that no division fails.
at::Tensor dummy_for(const at::Tensor& placeholder) {
  const int64_t extent =
      graph::Value{placeholder.sizes().vec(), placeholder.strides().vec()}.extent();
  at::Tensor dummy = at::empty({extent}, placeholder.scalar_type())
                         .fill_(1)
                         .as_strided(placeholder.sizes(), placeholder.strides());
  if (placeholder.unsafeGetTensorImpl()->is_wrapped_number()) {
    dummy.unsafeGetTensorImpl()->set_wrapped_number(true);
  }
  return dummy;
}

// Learns the shapes and types of the results by running the op. PyTorch's own shape functions are
// partly in Python, which this thread may not enter.
Values trace_opaque(Tracer& tracer, const OpRow& row, Arguments arguments,
                    const std::string& reason) {
  const Tensors operands = tensors_in(arguments);
  c10::Device device(c10::kCPU);
  for (const at::Tensor& tensor : operands) {
    require(!row.anchor || tracer.takes_any_op() || tensor.numel() <= kLargestOpaqueAnchor, reason);
    if (device.is_cpu()) device = tracer.device_of(tensor);
  }
  const Tensors dummies = dummies_for(operands);
  const Tensors models = StockCall(row, arguments)(dummies);
  for (const at::Tensor& model : models) {
    const auto is_alias = [&](const at::Tensor& dummy) { return model.is_alias_of(dummy); };
    require(model.is_non_overlapping_and_dense() && std::ranges::none_of(dummies, is_alias),
            reason);
  }
  return tracer.emit_opaque(reason, models, device, row.anchor && is_anchor(*row.anchor));
}

// A conv of whole images in either layout, which is too large to run twice for every new size.
bool is_large_plain_conv(const OpRow& row, const Tensors& operands) {
  if (!row.anchor || operands[0].numel() + operands[1].numel() < kLargestOpaqueAnchor) return false;
  const auto is_whole = [](const at::Tensor& image) {
    return image.is_contiguous() || image.is_contiguous(at::MemoryFormat::ChannelsLast);
  };
  const at::Tensor& filter = operands[1];
  // ATen makes the input of a conv1d contiguous.
  if (filter.dim() == 3) return filter.strides() == graph::row_major(filter.sizes().vec());
  return is_whole(operands[0]) && is_whole(filter);
}

// False unless they are all tensors and ints, as those of arithmetic are.
bool append_all(core::Key& key, Arguments arguments) {
  for (const IValue& argument : arguments) {
    if (argument.isInt()) {
      key.insert(key.end(), {-1, argument.toInt()});
    } else if (argument.isTensor() && argument.toTensor().defined()) {
      const at::Tensor& x = argument.toTensor();
      key.insert(key.end(), {x.dim(), static_cast<int64_t>(x.scalar_type())});
      key.insert(key.end(), x.sizes().begin(), x.sizes().end());
      key.insert(key.end(), x.strides().begin(), x.strides().end());
    } else {
      return false;
    }
  }
  return true;
}

// With an unusual operand, each of ATen's kernels has its own rule for the result's strides. They
// decide whether a later reshape is a view, so they are learnt by running the op on dummies.
void learn_strides(Tracer& tracer, const OpRow& row, Arguments arguments) {
  const auto is_unusual = [](const at::Tensor& tensor) {
    return tensor.dim() > 2 && tensor.strides() != graph::row_major(tensor.sizes().vec());
  };
  const auto is_large = [](const at::Tensor& tensor) {
    return static_cast<int64_t>(tensor.storage().nbytes()) > kLargestDummyBytes;
  };
  const Tensors operands = tensors_in(arguments);
  // A cache is joined for each new length, and ATen's rule for up to four axes is known.
  const bool is_known =
      row.name == "bmm" || row.name == "embedding" ||
      (row.name == "cat" &&
       std::ranges::all_of(operands, [](const at::Tensor& x) { return x.dim() <= 4; }));
  if (row.kind != OpRow::Kind::kPure || is_known || (row.anchor && !is_conv(*row.anchor)) ||
      std::ranges::none_of(operands, is_unusual) || std::ranges::any_of(operands, is_large) ||
      is_large_plain_conv(row, operands)) {
    return;
  }
  // A decoder is traced for each token, with the same shapes for most of its ops.
  constexpr size_t kMostRemembered = 1024;
  static auto& learnt = *new core::LruCache<const graph::Shape>(kMostRemembered);
  core::Key key{reinterpret_cast<intptr_t>(&row)};
  const bool has_key = !row.anchor && append_all(key, arguments);
  auto strides = has_key ? learnt.find(key) : nullptr;
  if (!strides) {
    const at::Tensor model = StockCall(row, arguments)(dummies_for(operands)).front();
    strides = std::make_shared<const graph::Shape>(
        model.is_non_overlapping_and_dense() ? model.strides().vec() : graph::Shape{});
    if (has_key) learnt.insert(key, strides);
  }
  tracer.set_next_strides(*strides);
}

Values trace_plain(Tracer& tracer, const OpRow& row, Arguments arguments) {
  if (row.translate == nullptr) return StockCall(row, arguments).results(tensors_in(arguments));
  tracer.set_stock(std::string(row.name.substr(0, row.name.find('.'))), arguments,
                   StockCall(row, arguments));
  learn_strides(tracer, row, arguments);
  try {
    return row.translate(tracer, arguments);
  } catch (const graph::Unplannable& error) {
    if (row.kind == OpRow::Kind::kStrict) throw;
    return trace_opaque(tracer, row, arguments, error.what());
  }
}

}  // namespace

Tensors dummies_for(const Tensors& placeholders) {
  Tensors dummies;
  std::ranges::transform(placeholders, std::back_inserter(dummies), dummy_for);
  return dummies;
}

Values write_in_place(Tracer& tracer, Arguments arguments, const Values& results) {
  const at::Tensor& target = arguments[0].toTensor();
  if (results[0].isSameIdentity(arguments[0])) return {target};
  for (const at::Tensor& operand : tensors_in(arguments)) {
    require(Tracer::can_write_while_reading(target, operand),
            "an in-place op overlaps its operand");
  }
  tracer.write(target, results[0].toTensor());
  return {target};
}

Values TableOp::operator()(Tracer& tracer, Arguments arguments) const {
  const Values results = trace_plain(tracer, *row, arguments);
  if (row->kind == OpRow::Kind::kView && tracer.is_detached(arguments[0].toTensor())) {
    for (const at::Tensor& view : tensors_in(results)) {
      if (view.is_alias_of(arguments[0].toTensor())) tracer.note_detached(view);
    }
  }
  return in_place ? write_in_place(tracer, arguments, results) : results;
}

std::optional<TableOp> find_op(std::string_view name, std::string_view overload) {
  const bool in_place = name.ends_with('_');
  std::string plain(name.substr(0, name.size() - static_cast<size_t>(in_place)));
  // Its overloads have other names in place.
  if (!overload.empty()) plain.append(name == "pow_" ? ".Tensor_" : ".").append(overload);
  const OpRow* row = find_row(plain);
  // An in-place view op changes the tensor's shape, not its elements.
  if (row == nullptr ||
      (in_place && row->kind == OpRow::Kind::kView && !name.ends_with("dropout_"))) {
    return std::nullopt;
  }
  return TableOp{row, in_place};
}

Values with_indices(Tracer& tracer, const IValue& largest, const IValue& x,
                    std::function<at::Tensor(const at::Tensor&)> find_indices) {
  tracer.set_stock("argmax", x, [find = std::move(find_indices)](const Tensors& in) {
    return Tensors{find(in[0])};
  });
  const at::Tensor& model = largest.toTensor();
  const at::Tensor indices =
      at::detail::empty_strided_meta(model.sizes(), model.strides(), at::kLong);
  return {largest, tracer.emit_opaque("no engine gives indices", {indices}, tracer.device())[0]};
}

float number(const IValue& scalar) {
  require(scalar.isInt() || scalar.isDouble(), "a scalar is not a real number");
  const double value = scalar.toScalar().toDouble();
  require(std::isinf(value) || std::isfinite(static_cast<float>(value)),
          "a scalar is NaN or too large");
  return static_cast<float>(value);
}

graph::Pair window_term(const IValue& list, int64_t axes, int64_t neutral) {
  // ATen lets one number stand for both axes.
  const std::vector<int64_t> numbers = list.toIntVector();
  require(numbers.size() == 1 || std::ssize(numbers) == axes, "a window has other axes");
  return {axes == 2 ? numbers.front() : neutral, numbers.back()};
}

int64_t axis_of(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank, "an axis is out of range");
  return axis < 0 ? axis + rank : axis;
}

}  // namespace torch_accel::trace
