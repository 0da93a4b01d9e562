#include "aten/guard.h"

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <bit>

#include "aten/backend.h"

namespace torch_accel::aten {
namespace {

using c10::DispatchKey;

enum class Tag : uint8_t { kNone, kTensor, kBool, kInt, kDouble, kString, kList, kTuple };

bool is_subset(c10::DispatchKeySet keys, c10::DispatchKeySet of) {
  return (keys.raw_repr() & ~of.raw_repr()) == 0;
}

// What `describe` and Tracer::add_input read from a tensor, apart from its sizes.
int64_t traits(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  int64_t bits = static_cast<uint8_t>(impl.device().index());
  bits = bits << 8U | static_cast<uint8_t>(tensor.scalar_type());
  const auto format = tensor.dim() == 4 ? tensor.suggest_memory_format() : at::MemoryFormat{};
  bits = bits << 8U | static_cast<uint8_t>(format);
  bits = bits << 1U | static_cast<int>(impl.is_contiguous(format));
  return bits << 1U | static_cast<int>(impl.is_cpu());
}

}  // namespace

bool is_plain(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kPlain(
      {DispatchKey::CPU, DispatchKey::AutogradCPU, DispatchKey::AutocastCPU,
       DispatchKey::PrivateUse1, DispatchKey::AutogradPrivateUse1, DispatchKey::AutocastPrivateUse1,
       DispatchKey::ADInplaceOrView});
  // PrivateUse1 may belong to another back end.
  return is_subset(tensor.key_set(), kPlain) && (tensor.is_cpu() || device_is_registered()) &&
         !tensor._fw_grad(0).defined();
}

bool dispatch_is_plain() {
  const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  return is_subset(local.included_, c10::default_included_set) &&
         local.excluded_.has(DispatchKey::AutocastCPU);
}

bool Guard::add(const c10::IValue& argument) {
  const auto append = [this](Tag tag, int64_t number) {
    key.push_back(static_cast<int64_t>(tag));
    key.push_back(number);
  };
  const auto add_all = [&](Tag tag, c10::ArrayRef<c10::IValue> items) {
    append(tag, std::ssize(items));
    return std::ranges::all_of(items, [this](const c10::IValue& item) { return add(item); });
  };

  if (argument.isTensor() && argument.toTensor().defined()) {
    const at::Tensor& tensor = argument.toTensor();
    // A storage can be resized to nothing under its tensor.
    if (!is_plain(tensor) || (tensor.storage().data() == nullptr && tensor.numel() > 0))
      return false;
    append(Tag::kTensor, tensor.dim());
    key.push_back(traits(tensor));
    for (const int64_t size : tensor.sizes()) key.push_back(size);
    if (device.is_cpu()) device = tensor.device();
    requires_grad = requires_grad || tensor.requires_grad();
    tensors.push_back(tensor);
  } else if (argument.isNone() || argument.isTensor()) {
    append(Tag::kNone, static_cast<int64_t>(argument.isNone()));
  } else if (argument.isInt()) {
    append(Tag::kInt, argument.toInt());
  } else if (argument.isBool()) {
    append(Tag::kBool, static_cast<int64_t>(argument.toBool()));
  } else if (argument.isDouble()) {
    append(Tag::kDouble, std::bit_cast<int64_t>(argument.toDouble()));
  } else if (argument.isString()) {
    append(Tag::kString, std::ssize(argument.toStringRef()));
    key.insert(key.end(), argument.toStringRef().begin(), argument.toStringRef().end());
  } else if (argument.isList()) {
    return add_all(Tag::kList, argument.toListRef());
  } else {
    return argument.isTuple() && add_all(Tag::kTuple, argument.toTupleRef().elements());
  }
  return true;
}

}  // namespace torch_accel::aten
