#pragma once

namespace torch_accel::explain {

// Shows the engines' kernels in torch.profiler as ranges of the host's time.
void install_kernel_timer();
// Gives them a track of the device's as well.
void register_device_profiler();

}  // namespace torch_accel::explain
