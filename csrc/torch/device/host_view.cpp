#include "torch/device/host_view.h"

#include <ATen/NestedTensorImpl.h>
#include <c10/core/CPUAllocator.h>

#include "torch/device/allocator.h"

namespace torch_accel::device {
namespace {

// Moves a host storage's memory into a device storage, and leaves it an alias of that.
void hand_over(const c10::Storage& host, const c10::Storage& device) {
  device.set_data_ptr_noswap(adopt(host.set_data_ptr({}), host.nbytes(), device.device()));
  device.set_nbytes(host.nbytes());
  host.set_data_ptr_noswap(alias_of(device));
}

// A tensor like `model` over `storage`, which may be on the other side.
at::Tensor rebuild(const at::Tensor& model, const c10::Storage& storage) {
  const auto key = storage.device_type() == runtime::kAccel ? c10::DispatchKey::PrivateUse1
                                                            : c10::DispatchKey::CPU;
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(storage), c10::DispatchKeySet(key), model.dtype());
  c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  // nn.TransformerEncoder turns a padded batch into a nested tensor.
  if (model.is_nested()) {
    const auto* nested = at::native::get_nested_tensor_impl(model);
    impl->set_sizes_contiguous({static_cast<int64_t>(storage.nbytes() / model.itemsize())});
    return at::detail::make_tensor<at::native::NestedTensorImpl>(tensor, nested->get_nested_sizes(),
                                                                 nested->get_nested_strides(),
                                                                 nested->get_storage_offsets());
  }
  impl->set_sizes_and_strides(model.sizes(), model.strides(), model.storage_offset());
  impl->_set_conj(model.is_conj());
  impl->_set_neg(model.is_neg());
  return tensor;
}

}  // namespace

const c10::Storage& HostView::host_storage(const c10::Storage& device, bool written) {
  auto* pair = std::ranges::find_if(
      storages_, [&](const StoragePair& each) { return each.device.is_alias_of(device); });
  if (pair == storages_.end()) {
    const c10::Storage host(c10::Storage::use_byte_size_t(), device.nbytes(), alias_of(device),
                            c10::GetDefaultCPUAllocator(), device.resizable());
    storages_.push_back({device, host, false});
    pair = &storages_.back();
  }
  pair->written = pair->written || written;
  if (core::Memory* memory = runtime::memory_of(device)) {
    if (written && !pair->write) pair->write = memory->begin_host_write();
    memory->on_host(written ? core::Access::kWrite : core::Access::kRead);
  }
  return pair->host;
}

at::Tensor HostView::to_host(const at::Tensor& tensor, bool written) {
  if (!tensor.defined() || tensor.device().type() != runtime::kAccel) return tensor;
  const c10::Storage& storage = host_storage(tensor.storage(), written);
  for (const TensorPair& pair : tensors_) {
    if (pair.device.is_same(tensor)) return pair.host;
  }
  tensors_.push_back({tensor, rebuild(tensor, storage)});
  return tensors_.back().host;
}

void HostView::write_back() {
  for (auto& [device, host, written, write] : storages_) {
    if (!written) continue;
    if (host.data() != device.data()) {
      write.reset();
      hand_over(host, device);
    }
    // Again, so that a pack which another thread made during the write counts as stale.
    runtime::use_on_host(device, core::Access::kWrite);
  }
  for (const auto& [device, host] : tensors_) {
    if (host.is_nested()) continue;
    c10::TensorImpl* impl = device.unsafeGetTensorImpl();
    // Some `out=` kernels give their result a new storage.
    const c10::Storage& storage = device_storage(host, device.device());
    if (!storage.is_alias_of(device.storage())) impl->set_storage_keep_dtype(storage);
    if (host.sizes() != device.sizes() || host.strides() != device.strides() ||
        host.storage_offset() != device.storage_offset()) {
      impl->set_sizes_and_strides(host.sizes(), host.strides(), host.storage_offset());
    }
    if (host.is_conj() != device.is_conj()) impl->_set_conj(host.is_conj());
    if (host.is_neg() != device.is_neg()) impl->_set_neg(host.is_neg());
  }
}

const c10::Storage& HostView::device_storage(const at::Tensor& result, c10::Device device) {
  const c10::Storage& host = result.storage();
  for (const StoragePair& pair : storages_) {
    if (pair.host.is_alias_of(host)) return pair.device;
  }
  const c10::Storage storage(c10::Storage::use_byte_size_t(), 0, c10::DataPtr(nullptr, device),
                             device_allocator(), /*resizable=*/true);
  // A result that is a view of a temporary shares its storage with that base alone.
  const size_t own_holders = result.is_view() && result._base().use_count() == 1 ? 2 : 1;
  const bool is_private = result.use_count() == 1 && host.use_count() == own_holders &&
                          host.resizable() &&
                          host.data_ptr().get() == host.data_ptr().get_context();
  if (is_private) {
    hand_over(host, storage);
  } else {
    storage.set_data_ptr_noswap(adopt(
        c10::GetDefaultCPUAllocator()->clone(host.data(), host.nbytes()), host.nbytes(), device));
    storage.set_nbytes(host.nbytes());
  }
  runtime::notice_raw_access(storage);
  storages_.push_back({storage, host, false});
  return storages_.back().device;
}

at::Tensor HostView::to_device(at::Tensor result, c10::Device device) {
  if (!result.defined() || !result.is_cpu()) return result;
  for (const TensorPair& pair : tensors_) {
    if (pair.host.is_same(result)) return pair.device;
  }
  return rebuild(result, device_storage(result, device));
}

at::Tensor recorded_host_alias(const at::Tensor& tensor) {
  at::Tensor host = tensor.cpu();  // For its node in the graph.
  c10::TensorImpl* impl = host.unsafeGetTensorImpl();
  core::Memory* memory = runtime::memory_behind(tensor);
  if (memory == nullptr || tensor.is_inference()) return host;
  impl->set_storage_keep_dtype(lasting_host_side(tensor.storage(), *memory));
  impl->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  impl->set_version_counter(tensor.unsafeGetTensorImpl()->version_counter());
  return host;
}

at::Tensor recorded_device_copy(const at::Tensor& result, c10::Device device) {
  at::Tensor copy = result.to(device);
  copy.unsafeGetTensorImpl()->set_version_counter(result.unsafeGetTensorImpl()->version_counter());
  return copy;
}

}  // namespace torch_accel::device
