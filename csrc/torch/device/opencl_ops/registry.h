#pragma once

#include "torch/device/opencl_ops/call.h"

namespace torch_accel::aten::native {

struct NativeOp {
  std::vector<std::string> names;  // Such as "sum.dim_IntList".
  std::function<Values(const Call&)> run;
  // Its cost is these, and a pass over its tensors for each launch.
  int launches = 1;
  double (*multiply_adds)(trace::Arguments) = nullptr;  // Of a layer, which pins bind.
};

// By the file that defines them.
std::vector<NativeOp> elementwise_ops();
std::vector<NativeOp> copy_ops();
std::vector<NativeOp> reduction_ops();
std::vector<NativeOp> norm_ops();
std::vector<NativeOp> layer_ops();
std::vector<NativeOp> lookup_ops();
std::vector<NativeOp> training_ops();

}  // namespace torch_accel::aten::native
