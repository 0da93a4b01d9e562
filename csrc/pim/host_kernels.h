#pragma once

#include <cstdint>

#include "core/cpu_features.h"

namespace torch_accel::pim {

// Every kernel works on one bank group. Its sums are [count][kGates][kBankRows], 64-byte aligned.

// `count` rows that lie `stride` floats apart.
template <typename Float>
struct Rows {
  Float* first;
  int64_t stride;
};

// The rows of a row-major gate matrix that belong to one group.
struct GroupRows {
  const float* first;   // The group's first row of the first gate.
  int64_t gate_stride;  // In floats.
  int64_t units;        // At most kBankRows.
};

struct HostKernels {
  // sums += x * group, for x of [count][inputs].
  void (*multiply_banks)(const float* group, int64_t inputs, Rows<const float> x, int64_t count,
                         float* sums);
  void (*multiply_rows)(GroupRows group, int64_t inputs, Rows<const float> x, int64_t count,
                        float* sums);
  // Applies the gates in `sums` to the first `units` of `c`, in place, and writes them to `h`.
  void (*apply_gates)(const float* sums, int64_t count, int64_t units, Rows<float> c,
                      Rows<float> h);
};

// One source, host_kernels_impl.h, compiled once for each instruction set.
extern const HostKernels kPortableKernels;
extern const HostKernels kAvx2Kernels;
extern const HostKernels kAvx512Kernels;

const HostKernels& host_kernels(core::Isa isa);

}  // namespace torch_accel::pim
