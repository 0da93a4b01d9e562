#include "engines/pim/sim/ledger.h"

#include "core/counters.h"

namespace torch_accel::pim::sim {
namespace {

// A script may multiply by new tensors for ever.
constexpr size_t kMostAccounts = 4096;

}  // namespace

Account& Ledger::account_of(const Product& product) {
  // Such as the calls that `explain` makes.
  if (core::OwnCounters::exist()) return unseen_ = {};
  const auto origin = reinterpret_cast<intptr_t>(product.weights.origin);
  const MatrixShape& shape = product.matrix.shape;
  const std::array key{origin, shape.outputs(), shape.inputs};
  if (const auto found = indices_.find(key); found != indices_.end()) {
    Account& account = accounts_[found->second];
    // TorchScript's first calls go op by op, and do not know their modules.
    if (product.matrix.name.size() > account.name.size()) account.name = product.matrix.name;
    return account;
  }
  if (accounts_.size() < kMostAccounts) {
    indices_.emplace(key, accounts_.size());
    accounts_.push_back({product.matrix.name, static_cast<uintptr_t>(origin), key[1], key[2]});
  } else if (accounts_.size() == kMostAccounts) {
    accounts_.push_back({"all further matrices"});
  }
  return accounts_.back();
}

}  // namespace torch_accel::pim::sim
