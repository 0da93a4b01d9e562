#pragma once

#include <functional>
#include <memory>

#include "core/memory.h"
#include "graph/ir.h"

namespace torch_accel::graph {

// Where a value's elements are. With a `memory`, ask it for the side that you need first.
struct Location {
  float* address = nullptr;
  Shape strides;
  core::Memory* memory = nullptr;  // Null for a CPU tensor.
};

// What identifies a weight's present contents.
struct WeightState {
  std::shared_ptr<core::PackShelf> shelf;
  int64_t version = 0;  // Changes whenever the storage may have been written.
  core::Key view;       // Which elements of the storage the weight is.
};

// The tensors of one run of a plan, as engines see them. Addresses hold until the partition ends.
class Frame {
 public:
  using RangeTask = std::function<void(int64_t begin, int64_t end)>;

  virtual ~Frame() = default;

  // The value on the host, row-major. Null for kAbsent.
  virtual const float* read(ValueId id) = 0;
  // The value as it lies, for reading only.
  virtual Location locate(ValueId id) = 0;
  // New storage for the value, in the order that the graph gives it.
  virtual Location allocate(ValueId id) = 0;
  virtual WeightState weight_state(ValueId id) = 0;

  // Splits [0, count) over the caller's threads, in the same way on every call, with at least
  // `grain` to a thread.
  virtual void parallel_for(int64_t count, int64_t grain, const RangeTask& task) = 0;

  float* allocate_on_host(ValueId id) {
    const Location location = allocate(id);
    if (location.memory != nullptr) location.memory->on_host(core::Access::kOverwrite);
    return location.address;
  }
};

}  // namespace torch_accel::graph
