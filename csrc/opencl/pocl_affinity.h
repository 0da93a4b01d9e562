#pragma once

namespace torch_accel::opencl {

// While it lives, a PoCL that starts up gives each of its threads a core of its own. They sleep
// between kernels, and Linux otherwise often wakes two on one core, which doubles a kernel's time.
// PoCL pins thread i to CPU i, so this does nothing unless it gets exactly this process's CPUs, or
// if the user has set POCL_AFFINITY.
class ScopedPoclAffinity {
 public:
  ScopedPoclAffinity();
  ~ScopedPoclAffinity();
  ScopedPoclAffinity(const ScopedPoclAffinity&) = delete;
  ScopedPoclAffinity& operator=(const ScopedPoclAffinity&) = delete;

 private:
  bool is_set_;
};

}  // namespace torch_accel::opencl
