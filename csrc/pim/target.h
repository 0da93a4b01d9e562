#pragma once

#include <memory>
#include <vector>

#include "core/settings.h"
#include "core/threads.h"
#include "pim/program.h"

namespace torch_accel::pim {

// A matrix for one run: resident if the target has loaded it, else the caller's own elements.
struct BoundMatrix {
  std::shared_ptr<const void> resident;
  const void* elements = nullptr;
  graph::Type type = graph::Type::kFloat32;
  // In elements. One of them is 1; if that is not `input_stride`, the rows fill whole banks.
  int64_t row_stride = 0;
  int64_t input_stride = 0;
};

struct Bindings {
  std::vector<std::byte*> slots;  // Host addresses. Inputs are never written.
  std::vector<BoundMatrix> matrices;
  core::Threads& threads;

  // Null if it is not given.
  template <typename Element = float>
  [[nodiscard]] Element* at(Operand operand) const {
    return operand.given() ? reinterpret_cast<Element*>(slots[operand.slot] + operand.bytes)
                           : nullptr;
  }
};

// What runs programs. Its methods may be called from several threads at once.
class Target {
 public:
  virtual ~Target() = default;

  // Lays the matrix out in the target's banks, where it stays while the result lives.
  [[nodiscard]] virtual std::shared_ptr<const void> load(const RowMajorMatrix& matrix,
                                                         core::Precision precision) const = 0;
  virtual void execute(const Program& program, const Bindings& bindings) const = 0;
};

}  // namespace torch_accel::pim
