#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/core/Allocator.h>
#include <c10/core/Storage.h>

#include "core/memory.h"

namespace torch_accel::aten {

constexpr c10::DeviceType kAccel = c10::DeviceType::PrivateUse1;

inline c10::Device accel_device(int index) {
  return {kAccel, static_cast<c10::DeviceIndex>(index)};
}

// Allocates on the current device, for PyTorch, which may then write on the host.
c10::Allocator* device_allocator();
c10::Allocator* pinned_allocator();

// Tensors on the current device, whose memory belongs to neither side yet.
at::TensorBase make_blank(c10::IntArrayRef sizes, c10::ScalarType dtype,
                          std::optional<c10::MemoryFormat> format);
at::TensorBase make_blank(c10::IntArrayRef sizes, c10::ScalarType dtype, c10::IntArrayRef strides);

// Turns a CPU allocation into device memory, without a copy.
c10::DataPtr adopt(c10::DataPtr host, size_t bytes, c10::Device device);

// A CPU pointer to a storage's host side. It keeps the storage alive.
c10::DataPtr alias_of(const c10::Storage& storage);

// A CPU storage over an accel storage's memory, which it keeps even if that storage gets other.
c10::Storage lasting_host_side(const c10::Storage& storage, core::Memory& memory);

// Makes a CPU storage in shared memory the host's side of an accel storage, in place of its own.
void use_shared_memory(const c10::Storage& storage, const c10::Storage& shared);

// The Memory behind an accel storage. Null for an empty storage, or one over foreign memory.
core::Memory* memory_of(const c10::Storage& storage);

// Makes the host side of an accel storage ready for `access`.
void use_on_host(const c10::Storage& storage, core::Access access);

// From now on, a request for the storage's raw address, as by `data_ptr()`, DLPack or `byteswap()`,
// brings its bytes to the host. Memory counts as exposed unless this is done before any such
// request.
void notice_raw_access(const c10::Storage& storage);

// For an engine that is about to use the tensor. Null for a CPU tensor.
core::Memory* memory_behind(const at::TensorBase& tensor);

}  // namespace torch_accel::aten
