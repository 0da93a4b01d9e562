#pragma once

namespace torch_accel::aten {

// Autograd counts the devices when it starts its threads.
void note_devices_counted();

// From its first op on accel tensors on, a thread runs its own backward passes. Autograd's thread
// would bring a second OpenMP team for the same cores, which costs a small model a quarter of its
// time. Nearly free.
void keep_backward_on_this_thread();

// Returns once autograd's device threads are idle. They abort the process if they still need
// the GIL when Python shuts down. Call it without the GIL.
void drain_autograd_threads();

}  // namespace torch_accel::aten
