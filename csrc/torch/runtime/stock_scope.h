#pragma once

#include <utility>

namespace torch_accel::aten {

// While one of these lives, this thread's ops have already been placed on ATen and counted, so
// our eager kernels pass them straight to stock PyTorch.
class StockScope {
 public:
  StockScope() : outer_(std::exchange(inside, true)) {}
  ~StockScope() { inside = outer_; }
  StockScope(const StockScope&) = delete;
  StockScope& operator=(const StockScope&) = delete;

  static bool active() { return inside; }

 private:
  static inline thread_local bool inside = false;
  bool outer_;
};

}  // namespace torch_accel::aten
