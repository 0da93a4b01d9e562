#include "engines/pim/host_kernels.h"

#include "engines/pim/host_kernels_impl.h"

namespace torch_accel::pim {

constinit const HostKernels kPortableKernels = make_kernels<4, 8>();

const HostKernels& host_kernels([[maybe_unused]] core::Isa isa) {
#ifdef __x86_64__
  if (isa == core::Isa::kAvx512) return kAvx512Kernels;
  if (isa == core::Isa::kAvx2) return kAvx2Kernels;
#endif
#ifdef __aarch64__
  if (isa == core::Isa::kNeon) return kNeonKernels;
#endif
  return kPortableKernels;
}

}  // namespace torch_accel::pim
