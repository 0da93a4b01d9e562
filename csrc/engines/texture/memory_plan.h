#pragma once

#include "engines/texture/scope.h"

namespace torch_accel::texture {

// What an activation takes up in a buffer.
int64_t buffer_bytes(const Slot& slot, const Variant& variant);

// The images and buffers that a program's activations share. Slots that are never live at once may
// overlap; the results of a wave of commands are live together with its operands.
struct MemoryPlan {
  struct Store {
    int64_t bytes = 0;
    opencl::ImageFormat image;  // Empty for a buffer.
  };
  struct Home {
    int store = -1;  // None, for a filter, an input or an output.
    Placing placing;
    int64_t bytes = 0;  // What it would take up in a buffer.
  };

  std::vector<Store> stores;
  std::vector<Home> homes;  // By slot.
  // The elements of the largest set of activations that are live at once, with no padding.
  int64_t live_bytes = 0;

  [[nodiscard]] int64_t bytes() const;
};

MemoryPlan plan_memory(const Program& program, const std::vector<Scope>& scopes,
                       const Variant& variant, const opencl::DeviceInfo& device);

}  // namespace torch_accel::texture
