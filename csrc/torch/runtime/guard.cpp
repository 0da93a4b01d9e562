#include "torch/runtime/guard.h"

#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <bit>

#include "core/settings.h"
#include "torch/runtime/storage.h"

namespace torch_accel::runtime {
namespace {

using c10::DispatchKey;

enum class Tag : uint8_t {
  kNone,
  kTensor,
  kBool,
  kInt,
  kDouble,
  kString,
  kDevice,
  kList,
  kTuple,
  kUnused
};

bool is_subset(c10::DispatchKeySet keys, c10::DispatchKeySet of) {
  return (keys.raw_repr() & ~of.raw_repr()) == 0;
}

bool has_autocast(c10::impl::LocalDispatchKeySet local) {
  constexpr c10::DispatchKeySet kKeys({DispatchKey::AutocastCPU, DispatchKey::AutocastPrivateUse1});
  return !is_subset(kKeys, local.excluded_);
}

// What Tracer::add_input reads from a tensor, apart from its sizes and strides.
int64_t traits(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  int64_t bits = static_cast<uint8_t>(impl.device().index());
  bits = bits << 8U | static_cast<uint8_t>(tensor.scalar_type());
  bits = bits << 1U | static_cast<int>(impl.is_wrapped_number());
  bits = bits << 1U | static_cast<int>(impl.requires_grad());
  return bits << 1U | static_cast<int>(impl.is_cpu());
}

// A storage can be shrunk under its tensor.
bool has_its_elements(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return true;
  int64_t last = tensor.storage_offset() + tensor.numel() - 1;
  if (!tensor.is_contiguous()) {
    last = tensor.storage_offset();
    for (int64_t axis = 0; axis < tensor.dim(); ++axis)
      last += (tensor.size(axis) - 1) * tensor.stride(axis);
  }
  return (last + 1) * tensor.itemsize() <= tensor.storage().nbytes() &&
         tensor.storage().data() != nullptr;
}

}  // namespace

bool is_plain(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kPlain(
      {DispatchKey::CPU, DispatchKey::AutogradCPU, DispatchKey::AutocastCPU,
       DispatchKey::PrivateUse1, DispatchKey::AutogradPrivateUse1, DispatchKey::AutocastPrivateUse1,
       DispatchKey::ADInplaceOrView});
  return is_subset(tensor.key_set(), kPlain) && (tensor.is_cpu() || accel_is_registered) &&
         !tensor._fw_grad(0).defined();
}

bool autocasts() { return has_autocast(c10::impl::tls_local_dispatch_key_set()); }

bool dispatch_is_plain() {
  const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  return is_subset(local.included_, c10::default_included_set) && !has_autocast(local);
}

uint64_t summarize(const at::Tensor& input) {
  auto summary = std::bit_cast<uint64_t>(core::settings());
  const auto mix = [&](uint64_t term) { summary = (summary ^ term) * 0x9e3779b97f4a7c15U + 1; };
  mix(input.key_set().raw_repr());
  mix(static_cast<uint64_t>(input.scalar_type()));
  mix(static_cast<uint64_t>(c10::GradMode::is_enabled()));
  if (!input.is_nested()) std::ranges::for_each(input.sizes(), mix);
  return summary;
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
    if (!is_plain(tensor) || !has_its_elements(tensor)) return false;
    append(Tag::kTensor, tensor.dim());
    key.push_back(traits(tensor));
    for (const int64_t size : tensor.sizes()) key.push_back(size);
    for (const int64_t stride : tensor.strides()) key.push_back(stride);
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
  } else if (argument.isDevice()) {
    append(Tag::kDevice, static_cast<int64_t>(std::hash<c10::Device>{}(argument.toDevice())));
  } else if (argument.isList()) {
    return add_all(Tag::kList, argument.toListRef());
  } else if (argument.isTuple()) {
    return add_all(Tag::kTuple, argument.toTupleRef().elements());
  } else {
    // TorchScript's stand-in for a value that an early exit has skipped.
    append(Tag::kUnused, 0);
    return argument.tagKind() == "Uninitialized";
  }
  return true;
}

}  // namespace torch_accel::runtime
