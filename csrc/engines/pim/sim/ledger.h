#pragma once

#include <map>
#include <string>
#include <vector>

#include "engines/pim/driver.h"
#include "engines/pim/sim/cost.h"

namespace torch_accel::pim::sim {

// What one matrix has done on a simulator.
struct Account {
  std::string name;
  uintptr_t origin = 0;
  int64_t outputs = 0, inputs = 0;  // Zero where the account is that of many.
  int64_t rows = 0;                 // That it takes in every bank, or would.

  int64_t products = 0, vectors = 0;
  int64_t multiply_adds = 0;
  // Weights that a host would read for these products; those that it could spare by joining
  // products; and those that it did read, because the matrix was refused.
  int64_t host_weights = 0, joinable_weights = 0, refused_weights = 0;
  Cost work{};

  int64_t loads = 0, reloads = 0;
  int64_t evictions = 0;     // Of others, to make room for it.
  int64_t setup_cycles = 0;  // Loads and programs.
  Cost reloading{};

  // Against float32, over the vectors that were compared.
  double squared_error = 0, squared_norm = 0;
  int64_t overflows = 0;  // Results that are not finite, though float32's are.
};

class Ledger {
 public:
  // The account of the product's matrix, which holds until the next call.
  Account& account_of(const Product& product);
  // In the order of their first use.
  [[nodiscard]] const std::vector<Account>& accounts() const { return accounts_; }

 private:
  std::vector<Account> accounts_;
  std::map<std::array<int64_t, 3>, size_t> indices_;
  Account unseen_;
};

}  // namespace torch_accel::pim::sim
