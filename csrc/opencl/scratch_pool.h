#pragma once

#include <list>
#include <mutex>

#include "opencl/device.h"

namespace torch_accel::opencl {

// Lends images and buffers, and keeps returned ones for the next request of the same size.
// The queue is in order, so a loan may end as soon as its last command is enqueued.
class ScratchPool {
 public:
  // Returns to the pool when the last copy dies. The contents are unspecified.
  using Loan = std::shared_ptr<Mem>;

  ScratchPool(Device& device, int64_t idle_budget_bytes)
      : device_(device), idle_budget_bytes_(idle_budget_bytes) {}

  Loan buffer(int64_t bytes) { return lend({bytes, {}}); }
  Loan image(const ImageFormat& format) { return lend({format.bytes(), format}); }
  // Raises the budget, if needed, so that loans of this size in all can be kept.
  void make_room_for(int64_t bytes);

 private:
  struct Size {
    int64_t bytes;
    ImageFormat image;  // Empty for a buffer.
    bool operator==(const Size&) const = default;
  };
  struct Idle {
    Size size;
    std::unique_ptr<Mem> mem;
  };

  Loan lend(Size size);
  std::unique_ptr<Mem> take_idle(Size size);
  void take_back(Size size, std::unique_ptr<Mem> mem);

  Device& device_;
  int64_t idle_budget_bytes_;
  std::mutex mutex_;
  std::list<Idle> idle_;  // The most recently returned first.
  int64_t idle_bytes_ = 0;
};

}  // namespace torch_accel::opencl
