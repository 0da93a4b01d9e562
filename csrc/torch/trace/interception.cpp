#include "torch/trace/interception.h"

#include <torch/library.h>

#include "torch/trace/any_op.h"
#include "torch/trace/op_names.h"

namespace torch_accel::trace {
namespace {

// The one mode key above autograd that PyTorch itself leaves free.
constexpr auto kKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

thread_local Interception* innermost = nullptr;

// An op warns when the plan runs it, and not for its dummies.
struct Deaf final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

void intercept(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard below(kKey);
  Deaf deaf;
  const c10::WarningUtils::WarningHandlerGuard quiet(&deaf);
  Values results = innermost->apply(op, torch::jit::pop(*stack, op.schema().arguments().size()));
  std::ranges::move(results, std::back_inserter(*stack));
}

c10::DispatchKey registered_key() {
  static const auto* library = [] {
    auto* made = new torch::Library(torch::Library::IMPL, "_", kKey, __FILE__, __LINE__);
    made->fallback(torch::CppFunction::makeFromBoxedFunction<intercept>());
    return made;
  }();
  static_cast<void>(library);
  return kKey;
}

bool is_wrapped_number(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() &&
         value.toTensor().unsafeGetTensorImpl()->is_wrapped_number();
}

}  // namespace

Interception::Interception(Tracer& tracer)
    : tracer_(tracer), outer_(std::exchange(innermost, this)), key_(registered_key()) {}

Interception::~Interception() { innermost = outer_; }

Interception* Interception::current() { return innermost; }

Values Interception::apply(const c10::OperatorHandle& handle, Values arguments) {
  const std::string& name = handle.schema().name();
  const auto is_known = [](const at::Tensor& tensor) {
    return tensor.is_meta() || is_wrapped_number(tensor);
  };
  try {
    graph::require(std::ranges::all_of(tensors_in(arguments), is_known), name,
                   " has a constant tensor");
    // Such a device was copied from the first operand, which is what None means.
    for (c10::IValue& argument : arguments) {
      if (argument.isDevice() && argument.toDevice().is_meta()) {
        graph::require(arguments[0].isTensor(), "a new tensor is on the meta device");
        argument = {};
      }
    }
    // Python passes `x + 1` a tensor that it has made on the spot.
    const std::string& overload = handle.schema().overload_name();
    const bool has_number =
        overload == "Tensor" && arguments.size() > 1 && is_wrapped_number(arguments[1]);
    const auto op = name.starts_with("aten::")
                        ? find_op(bare_name(name), has_number ? "Scalar" : overload)
                        : std::nullopt;
    if (op && has_number) arguments[1] = arguments[1].toTensor().item();
    if (op && std::ranges::all_of(tensors_in(arguments), &at::Tensor::is_meta)) {
      ops_.push_back(*op);
      return (*op)(tracer_, arguments);
    }
    graph::require(tracer_.takes_any_op() && !(op && has_number), "no engine has ", name);
    return trace_any_op(tracer_, handle, arguments);
  } catch (const std::exception& error) {
    failure_ = error.what();
    throw;
  }
}

}  // namespace torch_accel::trace
