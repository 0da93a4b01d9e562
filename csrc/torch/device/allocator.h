#pragma once

#include <c10/core/Allocator.h>

#include "torch/runtime/storage.h"

namespace torch_accel::device {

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

}  // namespace torch_accel::device
