#include "opencl/pocl_affinity.h"

#include <sched.h>
#include <unistd.h>

#include <cstdlib>

#include "core/settings.h"

namespace torch_accel::opencl {
namespace {

constexpr const char* kVariable = "POCL_AFFINITY";

bool has_a_thread_for_each_cpu() {
  const auto cpus = sysconf(_SC_NPROCESSORS_ONLN);
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0 || CPU_COUNT(&allowed) != cpus)
    return false;
  for (const char* limit : {"POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"}) {
    const std::string threads = core::environment(limit);
    if (!threads.empty() && threads != std::to_string(cpus)) return false;
  }
  return true;
}

}  // namespace

ScopedPoclAffinity::ScopedPoclAffinity()
    : is_set_(core::environment(kVariable).empty() && has_a_thread_for_each_cpu() &&
              setenv(kVariable, "1", 1) == 0) {}

// Child processes may get other CPUs.
ScopedPoclAffinity::~ScopedPoclAffinity() {
  if (is_set_) unsetenv(kVariable);
}

}  // namespace torch_accel::opencl
