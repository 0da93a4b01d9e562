#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include "core/memory.h"

namespace torch_accel::device {

// Presents accel tensors as CPU tensors over the same memory, for the length of one op. Tensors
// that share a storage on the device share one on the host, so ATen's overlap checks still work.
class HostView {
 public:
  // Any other tensor is returned as it is.
  at::Tensor to_host(const at::Tensor& tensor, bool written);

  // Carries new sizes and regrown storage back to the tensors that were written.
  void write_back();

  // An op's result as an accel tensor: one of its arguments, a view of one, or else its own
  // memory, taken over. Call it after `write_back`, and give up all other references.
  at::Tensor to_device(at::Tensor result, c10::Device device);

 private:
  struct StoragePair {
    c10::Storage device;
    c10::Storage host;
    bool written;
    core::Memory::HostWrite write{};
  };
  struct TensorPair {
    at::Tensor device;
    at::Tensor host;
  };

  const c10::Storage& host_storage(const c10::Storage& device, bool written);
  const c10::Storage& device_storage(const at::Tensor& result, c10::Device device);

  c10::SmallVector<StoragePair, 4> storages_;
  c10::SmallVector<TensorPair, 4> tensors_;
};

// For a CPU op that autograd records. Both results share their argument's version counter, so a
// write before the backward pass is an error where it would be one on the CPU. The alias also shows
// that pass the writes which no counter sees.
at::Tensor recorded_host_alias(const at::Tensor& tensor);
at::Tensor recorded_device_copy(const at::Tensor& result, c10::Device device);

}  // namespace torch_accel::device
