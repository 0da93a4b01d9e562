#include "aten/run_plan.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty_strided.h>

#include "aten/allocator.h"
#include "aten/stock_scope.h"
#include "aten/stock_steps.h"
#include "aten/weight_watch.h"
#include "core/counters.h"

namespace torch_accel::aten {
namespace {

using graph::ValueId;

core::Memory* memory_behind(const at::Tensor& tensor) {
  return tensor.is_cpu() ? nullptr : memory_of(tensor.storage());
}

// Asking for a mutable pointer would trip the hook that guards packed weights.
float* address_of(const at::Tensor& tensor) {
  return const_cast<float*>(tensor.const_data_ptr<float>());
}

class TensorFrame final : public graph::Frame {
 public:
  TensorFrame(const graph::Graph& graph, std::vector<at::Tensor>& values, c10::Device device)
      : graph_(graph), values_(values), device_(device) {}

  const float* read(ValueId id) override {
    if (id == graph::kAbsent) return nullptr;
    const at::Tensor& tensor =
        values_[id].is_contiguous() ? values_[id] : copies_.emplace_back(values_[id].contiguous());
    if (core::Memory* memory = memory_behind(tensor)) memory->on_host(core::Access::kRead);
    return address_of(tensor);
  }

  graph::Location locate(ValueId id) override {
    const at::Tensor& tensor = values_[id];
    return {address_of(tensor), tensor.strides().vec(), memory_behind(tensor)};
  }

  graph::Location allocate(ValueId id) override {
    graph::Shape strides = graph::dense_strides(graph_[id]);
    const at::Tensor& tensor = values_[id] =
        at::empty_strided(graph_[id].shape, strides, at::TensorOptions(at::kFloat).device(device_));
    return {address_of(tensor), std::move(strides), memory_behind(tensor)};
  }

  graph::WeightState weight_state(ValueId id) override {
    const at::Tensor& weight = values_[id];
    core::Memory* memory = memory_behind(weight);
    graph::WeightState state = memory == nullptr
                                   ? watch_cpu_weight(weight)
                                   : graph::WeightState{memory->shelf(), memory->version(), {}};
    constexpr size_t kUsualKeyLength = 16;
    state.view.reserve(kUsualKeyLength);
    state.view.push_back(reinterpret_cast<intptr_t>(address_of(weight)));
    state.view.insert(state.view.end(), weight.sizes().begin(), weight.sizes().end());
    state.view.insert(state.view.end(), weight.strides().begin(), weight.strides().end());
    return state;
  }

  void parallel_for(int64_t count, int64_t grain, const RangeTask& task) override {
    at::parallel_for(0, count, grain, task);
  }

 private:
  const graph::Graph& graph_;
  std::vector<at::Tensor>& values_;
  c10::Device device_;
  std::vector<at::Tensor> copies_;
};

void run_on_aten(const graph::Plan& plan, const graph::Plan::Stage& stage,
                 std::vector<at::Tensor>& values, c10::Device device) {
  const StockScope stock;
  for (const graph::Node& node : stage.partition.nodes) run_stock(plan.graph(), node, values);
  // On accel tensors the fallback has counted them.
  if (device.is_cpu()) core::count(core::Counter::kAtenOps, stage.op_count);
}

}  // namespace

std::vector<at::Tensor> run_plan(const graph::Plan& plan, std::vector<at::Tensor> inputs,
                                 c10::Device device) {
  std::vector<at::Tensor> values = std::move(inputs);
  values.resize(plan.graph().values.size());
  for (const graph::Plan::Stage& stage : plan.stages()) {
    if (stage.executable) {
      TensorFrame frame(plan.graph(), values, device);
      stage.executable->run(frame);
    } else {
      run_on_aten(plan, stage, values, device);
    }
    for (const ValueId id : stage.dead) values[id].reset();
  }
  return values;
}

}  // namespace torch_accel::aten
