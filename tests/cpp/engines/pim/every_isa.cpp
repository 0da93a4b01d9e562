#include "engines/pim/every_isa.h"

#include "engines/pim/host_kernels_impl.h"

namespace torch_accel::testing {

std::vector<const pim::HostKernels*> all_kernels() {
  // As many floats as 24 registers of AVX-512 hold.
  static constexpr pim::HostKernels kEmulatedWide =
      pim::HWY_NAMESPACE::make_kernels<24 * 16 / cpu::HWY_NAMESPACE::kWidth>();
  std::vector<const pim::HostKernels*> all{&kEmulatedWide};
  for (const cpu::Isa isa : cpu::supported_isas()) all.push_back(&pim::host_kernels(isa));
  return all;
}

INSTANTIATE_TEST_SUITE_P(Pim, EveryIsa, ::testing::ValuesIn(all_kernels()));

}  // namespace torch_accel::testing
