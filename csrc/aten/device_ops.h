#pragma once

namespace torch_accel::aten {

// The kernels of the accel device, by the file that defines them.
void register_tensor_ops();
void register_composite_ops();
void register_accel_conv();
// Last, because it takes whatever the others have left.
void register_fallback();

}  // namespace torch_accel::aten
