// What the kernels that multiply share. Included once per instruction set (cpu/dispatch.h).
#if defined(TORCH_ACCEL_TEXTURE_HOST_STRIPS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TORCH_ACCEL_TEXTURE_HOST_STRIPS_H
#undef TORCH_ACCEL_TEXTURE_HOST_STRIPS_H
#else
#define TORCH_ACCEL_TEXTURE_HOST_STRIPS_H
#endif

#include <utility>

#include "cpu/simd_math.h"
#include "engines/texture/host/kernels.h"

// A loop over registers, which an array can only stay in if its indices are constants.
#define TORCH_ACCEL_UNROLLED(index, count) \
  _Pragma("GCC unroll 32") for (int64_t index = 0; (index) < (count); ++(index))

HWY_BEFORE_NAMESPACE();
namespace torch_accel::texture::host::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

// Into the second-level cache. The address need not exist.
HWY_INLINE void fetch_ahead(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(*-int-to-ptr)
}

// Keeps the compiler from adding an index in each access, which on x86 splits an instruction in
// two.
template <typename Number>
HWY_INLINE Number* in_a_register(Number* address) {
  asm("" : "+r"(address));
  return address;
}

// A strip is the pixels whose sums are in registers together. These are as even as can be.
struct Strips {
  Strips(int64_t pixels, int64_t most)
      : count((pixels + most - 1) / most), height(pixels / count), taller(pixels % count) {}

  int64_t count;
  int64_t height;
  int64_t taller;  // The first so many have one pixel more.
};

// A Finish for one vector of channels.
struct VectorFinish {
  VectorFinish() = default;
  HWY_INLINE VectorFinish(const Finish& finish, int64_t first, int64_t count)
      : scale(finish.scales == nullptr ? splat(1.0F) : load_first(finish.scales + first, count)),
        shift(finish.shifts == nullptr ? splat(0.0F) : load_first(finish.shifts + first, count)) {}

  HWY_INLINE Floats operator()(Floats sum) const { return hn::MulAdd(sum, scale, shift); }

  Floats scale;
  Floats shift;
};

}  // namespace torch_accel::texture::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
