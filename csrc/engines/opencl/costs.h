#pragma once

#include "graph/work.h"

namespace torch_accel::opencl::ops {

// One op, as placement sees it.
struct Demand {
  graph::Work work;
  double bytes_only_on_host = 0;
  double bytes_only_on_device = 0;

  // Whether it is large enough to be worth opening OpenCL, or moving data, for.
  [[nodiscard]] bool is_heavy() const;
};

// Whether the op, with the copies that it needs there, takes less time on the device.
bool is_faster_on_device(const Demand& demand, const graph::Rates& device,
                         const graph::Rates& aten);

// Calibrated on first need, once for a device and driver.
graph::Rates rates_of(int device);

}  // namespace torch_accel::opencl::ops
