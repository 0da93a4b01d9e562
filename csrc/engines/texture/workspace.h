#pragma once

#include <deque>

#include "engines/texture/kernels.h"
#include "engines/texture/memory_plan.h"
#include "graph/frame.h"

namespace torch_accel::texture {

// The memory of one run: the plan's stores, lent by the pool, and the tensors at the partition's
// boundary. Accel tensors are used where they lie on the device. CPU tensors pass through lent
// buffers, and nothing here waits for them.
class Workspace {
 public:
  // It must live until the queue has finished, even if this throws.
  explicit Workspace(Kernels& kernels) : kernels_(kernels) {}
  void open(graph::Frame& frame, const graph::Graph& graph, const Program& program,
            const MemoryPlan& plan);

  struct Address {
    const opencl::Mem* mem = nullptr;
    int64_t first_float = 0;  // Of a slot of floats.
  };
  [[nodiscard]] Address operator[](SlotId slot) const {
    return slot == kNoSlot ? Address{} : addresses_[slot];
  }

  // After the last launch: fetches the outputs that are CPU tensors, and gives the stores back.
  void close();

 private:
  struct Download {
    const opencl::Mem* from;
    std::span<std::byte> to;
  };

  const opencl::Mem* upload(std::span<const float> floats);
  Address open_input(graph::Frame& frame, const graph::Value& value, const Slot& slot);
  Address open_output(graph::Frame& frame, const Slot& slot);

  Kernels& kernels_;
  std::vector<opencl::ScratchPool::Loan> loans_;
  std::vector<Address> addresses_;
  std::vector<Download> downloads_;
  std::deque<float> scalars_;
};

}  // namespace torch_accel::texture
