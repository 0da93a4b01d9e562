#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "graph/frame.h"
#include "pim/layout.h"
#include "pim/program.h"

namespace torch_accel::pim {

// A matrix for one run: resident if the target has loaded it, else the caller's own rows.
struct BoundMatrix {
  std::shared_ptr<const void> resident;
  const float* rows = nullptr;
};

struct Bindings {
  std::vector<float*> buffers;  // Host addresses, by slot. Inputs are never written.
  std::vector<BoundMatrix> matrices;
  // As Frame::parallel_for.
  std::function<void(int64_t, int64_t, const graph::Frame::RangeTask&)> parallel_for;
};

// What runs programs. Its methods may be called from several threads at once.
class Target {
 public:
  virtual ~Target() = default;

  // Lays the matrix out in the target's banks, where it stays while the result lives.
  [[nodiscard]] virtual std::shared_ptr<const void> load(const GateMatrix& matrix) const = 0;
  virtual void execute(const Program& program, const Bindings& bindings) const = 0;
};

}  // namespace torch_accel::pim
