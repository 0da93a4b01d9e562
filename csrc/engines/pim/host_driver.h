#pragma once

#include "engines/pim/driver.h"

namespace torch_accel::pim {

// Multiplies on the CPU's vector units, straight into the results. Each thread keeps the same bank
// groups from step to step, so they stay in its own cache.
class HostDriver final : public Driver {
 public:
  explicit HostDriver(const HostKernels& kernels) : kernels_(kernels) {}

  [[nodiscard]] std::shared_ptr<Allocation> allocate(const MatrixShape& shape) override;
  void load(Allocation& room, const StridedMatrix& matrix, core::Precision precision,
            core::Threads& threads) override;
  void execute(const Product& product) override;
  [[nodiscard]] bool reads_in_place() const override { return true; }
  bool run_sweep(const Program& program, const Bindings& bindings, const Sweep& sweep) override;

 private:
  const HostKernels& kernels_;
};

}  // namespace torch_accel::pim
