#pragma once

#include "core/lru_cache.h"
#include "engines/pim/host_driver.h"
#include "engines/pim/sim/ledger.h"
#include "engines/pim/sim/residency.h"

namespace torch_accel::pim::sim {

enum class Method : uint8_t { kFast, kReference };

// The driver of a simulated memory. It must outlive its allocations.
class Simulator final : public Driver {
 public:
  struct Statement {
    std::vector<Account> accounts;
    int64_t rows_in_use;
  };

  Simulator(const Preset& preset, Method method, cpu::Isa isa = cpu::supported_isas().back());

  // Rows are taken at the first product, and again after other matrices have pushed it out.
  [[nodiscard]] std::shared_ptr<Allocation> allocate(const MatrixShape& shape) override;
  void load(Allocation& room, const StridedMatrix& matrix, core::Precision precision,
            core::Threads& threads) override;
  [[nodiscard]] std::unique_lock<std::mutex> reserve() override;
  void upload(const Product& product) override;
  void execute(const Product& product) override;
  void read_back(const Product& product) override;

  [[nodiscard]] const Preset& preset() const { return preset_; }
  // Since the last `reset`, which leaves the weights where they are.
  Statement statement();
  void reset();

 private:
  void multiply_on_host(const Product& product, InputRows x, float* sums);
  void compare_with_float32(const Product& product, int64_t vector);

  Preset preset_;
  Method method_;
  cpu::Isa isa_;
  HostDriver host_;
  core::LruCache<const ShapeCosts> costs_;

  // Under `reserve`.
  Residency residency_;
  Ledger ledger_;
  std::pair<int64_t, int64_t> uploaded_{};  // The passes and tiles of the units' program.
  Account* account_ = nullptr;
  std::vector<float> sums_;
};

}  // namespace torch_accel::pim::sim
