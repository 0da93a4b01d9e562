// Making, copying and viewing accel tensors.

#include <ATen/native/TensorFactories.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>

#include "core/counters.h"
#include "opencl/streams.h"
#include "torch/device/allocator.h"
#include "torch/device/device_ops.h"
#include "torch/device/host_view.h"
#include "torch/device/opencl_ops/dispatch.h"
#include "torch/runtime/library.h"

namespace torch_accel::device {
namespace {

using c10::DispatchKey;
using std::optional;

c10::Device device_to_allocate_on(optional<c10::Device> device, optional<bool> pin_memory) {
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  return device.value_or(c10::Device(runtime::kAccel));
}

at::Tensor filled_if_deterministic(at::Tensor tensor) {
  const at::Context& context = at::globalContext();
  if (context.deterministicAlgorithms() && context.deterministicFillUninitializedMemory()) {
    at::native::fill_empty_deterministic_(tensor);
  }
  return tensor;
}

at::Tensor empty(c10::IntArrayRef size, optional<c10::ScalarType> dtype,
                 optional<c10::Layout> /*layout*/, optional<c10::Device> device,
                 optional<bool> pin_memory, optional<c10::MemoryFormat> format) {
  const c10::DeviceGuard guard(device_to_allocate_on(device, pin_memory));
  return filled_if_deterministic(make_blank(size, c10::dtype_or_default(dtype), format));
}

at::Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride,
                         optional<c10::ScalarType> dtype, optional<c10::Layout> /*layout*/,
                         optional<c10::Device> device, optional<bool> pin_memory) {
  const c10::DeviceGuard guard(device_to_allocate_on(device, pin_memory));
  return filled_if_deterministic(make_blank(size, c10::dtype_or_default(dtype), stride));
}

// Stock's version claims bytes that it does not have, which a host view would then read.
at::Tensor zero_tensor(c10::IntArrayRef size, optional<c10::ScalarType> dtype,
                       optional<c10::Layout> layout, optional<c10::Device> device,
                       optional<bool> pin_memory) {
  return empty(size, dtype, layout, device, pin_memory, std::nullopt).zero_();
}

bool copies_on_opencl(const at::Tensor& from, const at::Tensor& to) {
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::_copy_from", "");
  if (from.device() != to.device() || !opencl_ops::is_likely_for(to)) return false;
  torch::jit::Stack stack{from, to, false};
  return opencl_ops::try_to_run(op, stack).ran;
}

bool fills_its_storage(const at::Tensor& tensor) {
  const core::Memory* memory = runtime::memory_behind(tensor);
  return memory != nullptr && tensor.nbytes() == memory->bytes() &&
         tensor.is_non_overlapping_and_dense();
}

// Straight from the device into pinned memory.
bool starts_download(const at::Tensor& from, const at::Tensor& to) {
  if (!to.is_cpu() || from.dtype() != to.dtype() || from.sizes() != to.sizes() ||
      from.strides() != to.strides() || !to.is_non_overlapping_and_dense() || to.numel() == 0 ||
      from.is_conj() != to.is_conj() || from.is_neg() != to.is_neg() || !to.is_pinned()) {
    return false;
  }
  core::Memory* memory = runtime::memory_behind(from);
  return memory != nullptr &&
         opencl::start_download(
             *memory, static_cast<const std::byte*>(from.const_data_ptr()) - memory->address(),
             {static_cast<std::byte*>(to.data_ptr()), to.nbytes()},
             std::make_shared<c10::Storage>(to.storage()));
}

at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  if (copies_on_opencl(from, to) || (non_blocking && starts_download(from, to))) return to;
  if (from.is_cpu() || to.is_cpu()) opencl::finish_downloads();
  HostView view;
  const at::Tensor source = view.to_host(from, false);
  // Then the old bytes need not come from the device, and nothing can go wrong.
  if (from.sizes() == to.sizes() && from.dtype() == to.dtype() && fills_its_storage(to)) {
    runtime::use_on_host(to.storage(), core::Access::kOverwrite);
  }
  view.to_host(to, true).copy_(source);
  view.write_back();
  if (from.is_cpu() != to.is_cpu()) {
    core::count(from.is_cpu() ? core::Counter::kBytesToDevice : core::Counter::kBytesToHost,
                static_cast<int64_t>(to.nbytes()));
  }
  return to;
}

at::Tensor& set_storage(at::Tensor& self, c10::Storage source, int64_t offset,
                        c10::IntArrayRef size, c10::IntArrayRef stride) {
  // Stock's kernel may grow the storage, with a copy on the host.
  const c10::DeviceGuard guard(self.device());
  if (source.device_type() == runtime::kAccel) runtime::use_on_host(source, core::Access::kRead);
  return at::native::set_storage_cpu_(self, std::move(source), offset, size, stride);
}

at::Tensor& set_empty(at::Tensor& self) {
  return self.set_(self.new_empty({0}).storage(), 0, {0}, {});
}

// Copy-on-write would hide the Memory behind a storage.
at::Tensor lazy_clone(const at::Tensor& self) {
  const at::Tensor bytes = self.new_empty({0}, at::kByte).set_(self.storage());
  at::Tensor copy = self.new_empty({0}).set_(bytes.clone().storage(), self.storage_offset(),
                                             self.sizes(), self.strides());
  copy._set_conj(self.is_conj());
  copy._set_neg(self.is_neg());
  return copy;
}

void record_stream(at::Tensor& /*self*/, c10::Stream /*stream*/) {}

}  // namespace

void register_tensor_ops() {
  runtime::kernels_for(DispatchKey::PrivateUse1)
      .impl("empty.memory_format", TORCH_FN(empty))
      .impl("empty_strided", TORCH_FN(empty_strided))
      .impl("_efficientzerotensor", TORCH_FN(zero_tensor))
      .impl("_copy_from", TORCH_FN(copy_from))
      .impl("_lazy_clone", TORCH_FN(lazy_clone))
      .impl("record_stream", TORCH_FN(record_stream))
      .impl("set_", TORCH_FN(set_empty))
      .impl("set_.source_Storage", TORCH_FN(at::native::set_))
      .impl("set_.source_Storage_storage_offset", TORCH_FN(set_storage))
      .impl("set_.source_Tensor", TORCH_FN(at::native::set_tensor_))
      .impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl))
      .impl("view", TORCH_FN(at::native::view))
      .impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias))
      .impl("unfold", TORCH_FN(at::native::unfold))
      .impl("view_as_real", TORCH_FN(at::native::view_as_real))
      .impl("view_as_complex", TORCH_FN(at::native::view_as_complex));

  // Resolving these bits is itself a copy, so a copy must not ask for it. The keys are not per
  // device, so this also holds for any other back end that copies through `_copy_from`.
  for (const DispatchKey key : {DispatchKey::Conjugate, DispatchKey::Negative}) {
    runtime::kernels_for(key).impl("_copy_from", torch::CppFunction::makeFallthrough());
  }
}

}  // namespace torch_accel::device
