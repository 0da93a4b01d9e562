#include "engines/pim/host_driver.h"

#include "cpu/team.h"
#include "engines/pim/host_matrix.h"

namespace torch_accel::pim {

// The banks' size depends on the type that `load` chooses.
std::shared_ptr<Allocation> HostDriver::allocate(const MatrixShape& /*shape*/) {
  return std::make_shared<HostAllocation>();
}

void HostDriver::load(Allocation& room, const RowMajorMatrix& matrix, core::Precision precision) {
  static_cast<HostAllocation&>(room).matrix =
      lay_out_in_banks(matrix, precision == core::Precision::kFp16);
}

void HostDriver::execute(const Product& product) {
  // A matrix with gates comes here only in place, since its sweeps are fused.
  const MatrixShape shape = product.matrix.shape.without_gates();
  const HostMatrix matrix(kernels_, product.weights, shape);
  const int64_t shares =
      matrix.shares(product.threads, product.x.count * shape.units * shape.inputs, 1);
  const auto task = [&](int64_t /*phase*/, int64_t begin, int64_t end) {
    matrix.groups_of({begin, end}, shares).for_each(product.descending, [&](int64_t group) {
      matrix.multiply_into(group, product.bias, product.x, product.y, shape.units);
    });
  };
  cpu::run_phases(product.threads, shares, 1, std::cref(task));
}

}  // namespace torch_accel::pim
