#pragma once

#include <ATen/core/TensorBase.h>

#include "core/memory.h"

namespace torch_accel::runtime {

constexpr c10::DeviceType kAccel = c10::DeviceType::PrivateUse1;

inline c10::Device accel_device(int index) {
  return {kAccel, static_cast<c10::DeviceIndex>(index)};
}

// Until this is set, PrivateUse1 may belong to another back end.
inline std::atomic<bool> accel_is_registered{false};

// The deleter of a storage that owns a Memory.
void delete_memory(void* context);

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

}  // namespace torch_accel::runtime
