#pragma once

namespace torch_accel::device {

// The kernels of the accel device, by the file that defines them.
void register_tensor_ops();
void register_composite_ops();
void register_attention();
void register_host_bound_ops();
void register_autocast();
void register_collectives();
// Last, because it takes whatever the others have left.
void register_fallback();

}  // namespace torch_accel::device
