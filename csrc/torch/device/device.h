#pragma once

#include <cstdint>
#include <string>
#include <vector>

// The accel device as a whole, free of PyTorch's headers.

namespace torch_accel::device {

// Whether any back end has PrivateUse1, even one that has not named it.
bool device_slot_is_taken();
// Makes PrivateUse1 the accel device. Call it once.
void register_device();

int device_count();
int current_device();
void set_current_device(int index);
// The current one for a negative index. Throws if there is no such device.
int checked_device(int index);

// The ops of the opencl engine, under the title of their family.
std::vector<std::pair<std::string, std::vector<std::string>>> opencl_op_names();

void seed_generator(int index, uint64_t seed);
uint64_t generator_seed(int index);
std::string generator_state(int index);
void set_generator_state(int index, const std::string& state);

}  // namespace torch_accel::device
