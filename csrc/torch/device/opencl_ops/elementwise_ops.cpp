// ATen's elementwise ops, from the rows of kernels/functions.h and the ops' own schemas.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/TypeProperties.h>

#include <map>

#include "engines/opencl/elementwise.h"
#include "torch/device/opencl_ops/registry.h"
#include "torch/trace/op_names.h"

namespace torch_accel::device::opencl_ops {
namespace {

using ops::Function;
using ops::FunctionRow;
using ops::Typing;

constexpr const char* kOtherTypes = "it has no kernel for these types";

bool is_named(const c10::Argument& declared, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, declared.name()) != names.end();
}

bool is_variant(const c10::Argument& declared) {
  return is_named(declared, {"approximate", "rounding_mode"});
}

bool is_operand(const c10::Argument& declared) {
  return !declared.is_out() && !is_variant(declared);
}

bool is_mask(const c10::Argument& declared) { return is_named(declared, {"condition", "mask"}); }

// Scalars such as `alpha` take no part in type promotion.
bool stands_for_a_tensor(const c10::Argument& declared) {
  return is_named(declared, {"self", "other", "exponent", "min", "max"});
}

class Application {
 public:
  Application(const Call& call, const FunctionRow& row) : call_(call), row_(&row) {
    for (size_t i = 0; i < call.arguments.size(); ++i) note(call.schema.arguments()[i], call[i]);
    common_ = at::native::result_type(promotion_);
    if (row_->typing == Typing::kMath && !c10::isFloatingType(common_)) {
      common_ = c10::get_default_dtype_as_scalartype();
    }
    check_types();
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const c10::Argument& declared = call.schema.arguments()[i];
      if (is_operand(declared)) operands_.push_back(operand(declared, call[i]));
    }
  }

  at::Tensor run() {
    const Function function = special_case().value_or(row_->function);
    const c10::ScalarType dtype = row_->typing == Typing::kTest ? at::kBool : common_;
    const Result result = out_ == nullptr ? call_.make_like(operands_, dtype) : given_result(dtype);
    ops::map(call_.runner, result.array, function, operands_);
    return result.tensor;
  }

 private:
  void note(const c10::Argument& declared, const c10::IValue& value) {
    if (declared.alias_info() != nullptr) out_ = &value.toTensor();
    if (declared.is_out() || value.isNone()) return;
    if (is_variant(declared)) return choose_variant(value.toStringRef());
    if (value.isTensor()) {
      const at::Tensor& tensor = value.toTensor();
      require(tensor.defined() && (!is_mask(declared) || tensor.scalar_type() == at::kBool) &&
                  (declared.name() != "value" || (tensor.dim() == 0 && tensor.is_cpu())),
              kOtherTypes);
      if (is_mask(declared) || declared.name() == "value") return;
      promotion_ = at::native::update_result_type_state(tensor, promotion_);
      has_bools_ = has_bools_ || tensor.scalar_type() == at::kBool;
      if (!tensor.is_cpu()) types_.push_back(tensor.scalar_type());
    } else if (stands_for_a_tensor(declared)) {
      promotion_ = at::native::update_result_type_state(value.toScalar(), promotion_);
      has_bools_ = has_bools_ || value.isBool();
    }
  }

  void choose_variant(const std::string& variant) {
    if (variant == "none" && row_->typing == Typing::kFloating) return;
    const auto rows = ops::function_rows();
    const auto found =
        std::ranges::find(rows, std::string(row_->name) + "_" + variant, &FunctionRow::name);
    require(found != rows.end() && variant == "tanh", "it has no kernel for this variant");
    row_ = &*found;
  }

  void check_types() const {
    const Typing typing = row_->typing;
    const bool is_floating = c10::isFloatingType(common_);
    require(typing != Typing::kFloating || is_floating, kOtherTypes);
    require(typing != Typing::kBits || !is_floating, kOtherTypes);
    require((typing != Typing::kSigned && typing != Typing::kFloating) || !has_bools_, kOtherTypes);
    for (const c10::ScalarType type : types_) {
      // The kernels do not narrow an operand to the common type, which must then not matter.
      const bool may_differ = is_floating ? typing != Typing::kTest || common_ == at::kFloat
                                          : c10::promoteTypes(type, common_) == common_;
      require(type == common_ || (typing != Typing::kFloating && may_differ), kOtherTypes);
    }
  }

  [[nodiscard]] Array operand(const c10::Argument& declared, const c10::IValue& value) const {
    if (value.isNone()) {
      require(row_->function == Function::clamp && (call_.has(1) || call_.has(2)), kOtherTypes);
      const bool is_least = declared.name() == "min";
      if (c10::isFloatingType(common_)) return Array::constant(is_least ? -HUGE_VAL : HUGE_VAL);
      return Array::constant(is_least ? INT64_MIN : INT64_MAX);
    }
    if (value.isTensor()) {
      const at::Tensor& tensor = value.toTensor();
      const bool takes_scalars = row_->typing != Typing::kFloating || declared.name() == "weight";
      const bool is_scalar = tensor.is_cpu() && tensor.dim() == 0 && takes_scalars;
      return is_scalar && !is_mask(declared) ? constant(tensor.item()) : call_.array(tensor);
    }
    const c10::Scalar scalar = value.toScalar();
    if (declared.name() == "alpha") {
      require(scalar.isFloatingPoint() ? c10::isFloatingType(common_) : !scalar.isBoolean(),
              kOtherTypes);
    }
    // From the result alone, a negative slope cannot be told from a positive one.
    const auto is_negative = [](const c10::IValue& v) {
      return v.isScalar() && v.toScalar().toDouble() < 0;
    };
    require(declared.type()->kind() != c10::TypeKind::BoolType || !scalar.toBool() ||
                std::ranges::none_of(call_.arguments, is_negative),
            "an in-place op has a negative slope");
    return constant(scalar);
  }

  [[nodiscard]] Array constant(const c10::Scalar& scalar) const {
    Array array = constant_for(scalar, common_);
    if (row_->typing != Typing::kTest) return array;
    if (common_ == at::kHalf) array.value = static_cast<double>(scalar.toHalf());
    if (common_ == at::kBFloat16) array.value = static_cast<double>(scalar.toBFloat16());
    return array;
  }

  [[nodiscard]] std::optional<Function> special_case() const {
    if (row_->function == Function::bitwise_not && common_ == at::kBool) {
      return Function::logical_not;
    }
    if (row_->function != Function::pow || !operands_[1].is_constant()) return std::nullopt;
    // These differ from the power at -inf.
    const double exponent = std::get<double>(operands_[1].value);
    if (std::abs(exponent) != 0.5) return std::nullopt;
    return exponent > 0 ? Function::sqrt : Function::rsqrt;
  }

  [[nodiscard]] Result given_result(c10::ScalarType dtype) const {
    const at::Tensor& out = *out_;
    const bool is_in_place = !call_.schema.arguments().back().is_out();
    require(out.scalar_type() == dtype || row_->typing == Typing::kTest ||
                (is_in_place && c10::canCast(dtype, out.scalar_type())),
            kOtherTypes);
    if (!is_in_place && out.numel() == 0 && out.device() == call_.device &&
        out.storage().nbytes() == 0 && out.storage().resizable() && out.storage().unique()) {
      // ATen's own composite ops pass such an `out`.
      const Result made = call_.make_like(operands_, out.scalar_type());
      out.unsafeGetTensorImpl()->set_storage_keep_dtype(made.tensor.storage());
      out.unsafeGetTensorImpl()->set_sizes_and_strides(made.tensor.sizes(), made.tensor.strides(),
                                                       0);
      return {out, made.array};
    }
    const Array target = call_.target(out);
    Shape shape;
    for (const Array& operand : operands_) {
      shape = ops::broadcast(shape, operand.sizes);
      require(target.may_replace(operand), "the result overlaps an operand");
    }
    require(shape == target.sizes, "the result has another shape");
    return {out, target};
  }

  const Call& call_;
  const FunctionRow* row_;
  const at::Tensor* out_ = nullptr;
  at::native::ResultTypeState promotion_;
  c10::SmallVector<c10::ScalarType, 4> types_;  // Of the tensors that kernels read as numbers.
  bool has_bools_ = false;
  c10::ScalarType common_;
  std::vector<Array> operands_;
};

}  // namespace

std::vector<OpenclOp> elementwise_ops() {
  auto& dispatcher = c10::Dispatcher::singleton();
  std::multimap<std::string, c10::OperatorName> forms;
  for (const c10::OperatorName& name :
       dispatcher.getAllOpNamesForDispatchKey(c10::DispatchKey::CPU)) {
    if (!name.name.starts_with("aten::")) continue;
    std::string stem(trace::bare_name(name.name));
    if (stem.ends_with('_')) stem.pop_back();
    forms.emplace(std::move(stem), name);
  }
  std::vector<OpenclOp> all;
  for (const FunctionRow& row : ops::function_rows()) {
    if (row.typing >= Typing::kInternal) continue;
    OpenclOp op{{}, [&row](const Call& call) { return Values{Application(call, row).run()}; }};
    const auto [first, end] = forms.equal_range(std::string(row.name));
    for (const auto& [stem, name] : std::ranges::subrange(first, end)) {
      const c10::FunctionSchema& schema = dispatcher.findSchema(name).value().schema();
      if (schema.returns().size() != 1) continue;
      if (std::ranges::count_if(schema.arguments(), is_operand) !=
          static_cast<int64_t>(row.operands))
        continue;
      op.names.emplace_back(trace::bare_name(c10::toString(name)));
    }
    all.push_back(std::move(op));
  }
  return all;
}

}  // namespace torch_accel::device::opencl_ops
