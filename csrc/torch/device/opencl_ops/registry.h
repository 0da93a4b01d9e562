#pragma once

#include "torch/device/opencl_ops/call.h"

namespace torch_accel::device::opencl_ops {

struct OpenclOp {
  std::vector<std::string> names;  // Such as "sum.dim_IntList".
  std::function<Values(const Call&)> run;
  // Its cost is these, and a pass over its tensors for each launch.
  int launches = 1;
  double (*multiply_adds)(trace::Arguments) = nullptr;  // Of a layer, which pins bind.
};

// By the file that defines them.
std::vector<OpenclOp> elementwise_ops();
std::vector<OpenclOp> copy_ops();
std::vector<OpenclOp> reduction_ops();
std::vector<OpenclOp> norm_ops();
std::vector<OpenclOp> layer_ops();
std::vector<OpenclOp> lookup_ops();
std::vector<OpenclOp> training_ops();

}  // namespace torch_accel::device::opencl_ops
