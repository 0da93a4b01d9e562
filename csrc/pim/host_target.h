#pragma once

#include "pim/host_kernels.h"
#include "pim/target.h"

namespace torch_accel::pim {

// Runs programs on the CPU's vector units. Each thread keeps the same bank groups from step to
// step, so they stay in its own cache.
class HostTarget final : public Target {
 public:
  explicit HostTarget(const HostKernels& kernels) : kernels_(kernels) {}

  [[nodiscard]] std::shared_ptr<const void> load(const RowMajorMatrix& matrix,
                                                 core::Precision precision) const override;
  void execute(const Program& program, const Bindings& bindings) const override;

 private:
  const HostKernels& kernels_;
};

}  // namespace torch_accel::pim
