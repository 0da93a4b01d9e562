#pragma once

#include "gpu_report/job.h"

namespace torch_accel::gpu_report {

// Lines about this program and the machine. It calls no driver, and leaves out the machine's name.
Findings describe_host();

// Opens the chosen device, and gives lines about it.
Findings describe_device();

// What the choice of jobs depends on.
struct Abilities {
  bool is_cpu;
  bool has_images;
  bool prefers_images;
  bool has_clblast;
  bool can_run_cpu_kernels;
};
Abilities abilities_in(const Findings& device);

}  // namespace torch_accel::gpu_report
