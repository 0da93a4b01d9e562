#pragma once

// One source for every instruction set. A file of kernels defines HWY_TARGET_INCLUDE as its own
// path and then includes this header, before simd.h. Highway compiles the file once for each
// instruction set, with another HWY_NAMESPACE, and TORCH_ACCEL_FOR_ISA picks one of the copies.
// Highway's own dispatch is in its shared library, which every user would then have to install.

#include <array>

#include "cpu/isa.h"

#ifdef __x86_64__
// Bit 14 is SSE2, in the versions that have it. Their emulation gives 0 for a division by 0.
#define HWY_DISABLED_TARGETS ~(HWY_EMU128 | 1LL << 14 | HWY_SSSE3 | HWY_AVX2 | HWY_AVX3)
#define HWY_DISABLE_PCLMUL_AES
#else
// The kernels keep vectors in arrays, which needs a known length.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#define HWY_COMPILE_ONLY_STATIC
#endif
// The kernels need four lanes, and before GCC 12.3 the fallback would have one.
#define HWY_BROKEN_EMU128 0
// Its assertions are in the shared library too.
#define HWY_IS_DEBUG_BUILD 0

// The constant `name` of the copy for `isa`.
#define TORCH_ACCEL_FOR_ISA(isa, name)          \
  cpu::for_isa(isa, &HWY_STATIC_DISPATCH(name), \
               {nullptr, HWY_CHOOSE_SSSE3(name), HWY_CHOOSE_AVX2(name), HWY_CHOOSE_AVX3(name)})

namespace torch_accel::cpu {

// A copy is null where the baseline serves, which the compiler's flags may have widened.
template <typename T>
const T& for_isa(Isa isa, const T* baseline, std::array<const T*, 4> copies) {
  const T* copy = copies.at(static_cast<size_t>(isa));
  return *(copy != nullptr ? copy : baseline);
}

}  // namespace torch_accel::cpu

#ifdef HWY_TARGET_INCLUDE
#include <hwy/foreach_target.h>
#endif
