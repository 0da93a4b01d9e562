#include "engines/pim/every_isa.h"

#include "engines/pim/host_kernels_impl.h"

namespace torch_accel::testing {

std::vector<const pim::HostKernels*> all_kernels() {
  static constexpr pim::HostKernels kEmulatedWide = pim::make_kernels<16, 24>();
  std::vector<const pim::HostKernels*> all{&kEmulatedWide};
  for (const core::Isa isa : core::supported_isas()) all.push_back(&pim::host_kernels(isa));
  return all;
}

INSTANTIATE_TEST_SUITE_P(Pim, EveryIsa, ::testing::ValuesIn(all_kernels()));

}  // namespace torch_accel::testing
