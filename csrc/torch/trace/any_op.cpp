#include "torch/trace/any_op.h"

#include <ATen/ops/from_blob.h>

#include "torch/trace/op_names.h"
#include "torch/trace/op_table.h"

namespace torch_accel::trace {
namespace {

using c10::IValue;
using graph::require;

// The op with `tensors` in place of its placeholders. Its other tensors are Python's numbers.
Values call(const c10::OperatorHandle& op, Arguments arguments, const Tensors& tensors) {
  auto next = tensors.begin();
  Values stack = replace_all_tensors(
      arguments, [&](const at::Tensor& old) { return old.is_meta() ? *next++ : old; });
  op.callBoxed(stack);
  return stack;
}

// The pages of a large one cost nothing until they are written.
at::Tensor zeros_like(const at::Tensor& placeholder) {
  const int64_t extent =
      graph::Value{placeholder.sizes().vec(), placeholder.strides().vec()}.extent();
  void* data = std::calloc(extent + 1, placeholder.itemsize());
  if (data == nullptr) throw std::bad_alloc();
  return at::from_blob(
      data, placeholder.sizes(), placeholder.strides(), [](void* address) { std::free(address); },
      placeholder.scalar_type());
}

bool is_random(const c10::OperatorHandle& op, Arguments arguments) {
  const auto dropout = op.schema().argumentIndexWithName("dropout_p");
  return op.hasTag(at::Tag::nondeterministic_seeded) &&
         (!dropout || arguments[*dropout].toDouble() != 0);
}

bool has_shapes_from_data(const c10::OperatorHandle& op, Arguments arguments) {
  if (op.schema().name() == "aten::one_hot") return arguments[1].toInt() < 0;
  if (op.schema().name() != "aten::index") return op.hasTag(at::Tag::dynamic_output_shape);
  return std::ranges::any_of(tensors_in(arguments[1]), [](const at::Tensor& index) {
    return index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
  });
}

void require_purity(const c10::OperatorHandle& op, Arguments arguments) {
  const std::string& name = op.schema().name();
  require(name.starts_with("aten::"), "nothing is known of ", name);
  require(!op.hasTag(at::Tag::data_dependent_output), "it needs a tensor's values in Python");
  require(!is_random(op, arguments), name, " draws random numbers");
  require(!has_shapes_from_data(op, arguments), "the data decide the shape of ", name);
  // These write running statistics without saying so, or see a storage beyond their operand.
  require(!op.hasTag(at::Tag::inplace_view) && name.find("batch_norm") == std::string::npos &&
              name.find("as_strided") == std::string::npos &&
              name.find("moving_avg") == std::string::npos,
          name, " has effects that a plan cannot have");
}

Values trace_in_place(Tracer& tracer, const c10::OperatorHandle& op, Arguments arguments) {
  const std::string& name = op.schema().name();
  const auto plain = c10::Dispatcher::singleton().findSchema(
      {name.substr(0, name.size() - 1), op.schema().overload_name()});
  require(
      name.ends_with('_') && arguments[0].isTensor() && plain && !plain->schema().is_mutable() &&
          std::ranges::equal(plain->schema().arguments(), op.schema().arguments(),
                             [](const auto& a, const auto& b) { return *a.type() == *b.type(); }),
      name, " writes its arguments");
  return write_in_place(tracer, arguments, trace_any_op(tracer, *plain, arguments));
}

}  // namespace

Values trace_any_op(Tracer& tracer, const c10::OperatorHandle& op, Arguments arguments) {
  Tensors operands = tensors_in(arguments);
  std::erase_if(operands, [](const at::Tensor& tensor) { return !tensor.is_meta(); });
  const std::string& name = op.schema().name();
  if (name == "aten::result_type") return call(op, arguments, operands);
  require_purity(op, arguments);
  if (op.schema().is_mutable()) return trace_in_place(tracer, op, arguments);

  c10::Device device(c10::kCPU);
  for (const at::Tensor& operand : operands) {
    if (device.is_cpu()) device = tracer.device_of(operand);
  }
  Values on_cpu = arguments.vec();
  for (IValue& argument : on_cpu) {
    if (argument.isDevice()) device = std::exchange(argument, c10::Device(c10::kCPU)).toDevice();
  }
  require(device.is_cpu() || device == tracer.device(), "it uses two devices");

  // Zeros are valid as indices, and ones as divisors.
  Tensors dummies;
  Values results;
  try {
    std::ranges::transform(operands, std::back_inserter(dummies), zeros_like);
    results = call(op, on_cpu, dummies);
  } catch (const c10::Error&) {
    dummies = dummies_for(operands);
    results = call(op, on_cpu, dummies);
  }
  const Tensors models = tensors_in(results);
  const auto is_dense = [](const at::Tensor& model) {
    return model.layout() == at::kStrided && !model.is_nested() && !model.is_quantized() &&
           !model.is_conj() && !model.is_neg();
  };
  require(!models.empty() && std::ranges::all_of(models, is_dense) &&
              std::ranges::all_of(
                  results,
                  [](const IValue& result) { return result.isTensor() || result.isTensorList(); }),
          name, " gives something else than dense tensors");
  for (size_t i = 0; i < dummies.size(); ++i) {
    if (results.size() == 1 && results[0].isSameIdentity(dummies[i])) return {operands[i]};
  }

  tracer.set_stock(std::string(bare_name(name)), IValue(operands),
                   [op, given = replace_all_tensors(arguments, std::identity())](
                       const Tensors& in) { return tensors_in(call(op, given, in)); });
  const Values made = tracer.emit_opaque("no engine has this op", models, device);
  tracer.keep(made[0].toTensor());
  for (size_t i = 0; i < models.size(); ++i) {
    for (size_t j = 0; j < dummies.size(); ++j) {
      require(!models[i].is_same(dummies[j]), name, " returns its argument");
      if (models[i].is_alias_of(dummies[j]))
        tracer.note_hidden_view(made[i].toTensor(), operands[j]);
    }
  }
  auto next = made.begin();
  return replace_all_tensors(results,
                             [&](const at::Tensor& /*model*/) { return next++->toTensor(); });
}

}  // namespace torch_accel::trace
