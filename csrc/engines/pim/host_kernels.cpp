#include "engines/pim/host_kernels.h"

#define HWY_TARGET_INCLUDE "engines/pim/host_kernels.cpp"
#include "cpu/dispatch.h"
#include "engines/pim/host_kernels_impl.h"

namespace torch_accel::pim {
namespace HWY_NAMESPACE {

// NEON and AVX-512 have 32 registers, and the others 16.
constexpr int kAccumulators = HWY_ARCH_ARM_A64 ? 24 : std::max(8, kWidth * 3 / 2);
constexpr HostKernels kKernels = make_kernels<kAccumulators>();

}  // namespace HWY_NAMESPACE

#if HWY_ONCE
const HostKernels& host_kernels(cpu::Isa isa) { return TORCH_ACCEL_FOR_ISA(isa, kKernels); }
#endif

}  // namespace torch_accel::pim
