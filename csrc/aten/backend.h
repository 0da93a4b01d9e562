#pragma once

#include <cstdint>
#include <string>
#include <vector>

// What the Python package needs from this folder, free of PyTorch's headers.

namespace torch_accel::aten {

// Routes recurrent layers, products and convs to the engines, without adding a device.
void install_eager_ops();

// Makes PrivateUse1 the accel device.
void register_device();
bool device_is_registered();

int device_count();
int current_device();
void set_current_device(int index);
// The current one for a negative index. Throws if there is no such device.
int checked_device(int index);

// The ops of the opencl engine, under the title of their family.
std::vector<std::pair<std::string, std::vector<std::string>>> native_op_names();

void seed_generator(int index, uint64_t seed);
uint64_t generator_seed(int index);
std::string generator_state(int index);
void set_generator_state(int index, const std::string& state);

// Frees the packs of CPU weights that have died since the last sweep.
void release_dead_packs();

// From its first op on accel tensors on, a thread runs its own backward passes. Autograd's thread
// would bring a second OpenMP team for the same cores, which costs a small model a quarter of its
// time. Nearly free.
void keep_backward_on_this_thread();

// Returns once autograd's device threads are idle. They abort the process if they still need
// the GIL when Python shuts down. Call it without the GIL.
void drain_autograd_threads();

}  // namespace torch_accel::aten
