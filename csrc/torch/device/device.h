#pragma once

#include <cstdint>
#include <string>
#include <vector>

// The back end as a whole, free of PyTorch's headers.

namespace torch_accel::aten {

// Routes recurrent layers, products and convs to the engines, without adding a device.
void install_eager_ops();

// Whether any back end has PrivateUse1, even one that has not named it.
bool device_slot_is_taken();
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

}  // namespace torch_accel::aten
