#include "aten/run_plan.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty_strided.h>

#include "aten/allocator.h"
#include "aten/stock_scope.h"
#include "aten/weight_watch.h"
#include "core/counters.h"

namespace torch_accel::aten {
namespace {

using graph::ValueId;

core::Memory* memory_behind(const at::Tensor& tensor) {
  return tensor.is_cpu() ? nullptr : memory_of(tensor.storage());
}

// Asking for a mutable pointer would trip the hook that guards packed weights.
graph::Location location_of(const at::Tensor& tensor, int64_t offset = 0) {
  const auto* first = static_cast<const std::byte*>(tensor.const_data_ptr());
  return {const_cast<std::byte*>(first) + offset * tensor.element_size(), memory_behind(tensor)};
}

class TensorFrame final : public graph::Frame {
 public:
  TensorFrame(const graph::Graph& graph, trace::Tensors inputs, c10::Device device)
      : graph_(graph), values_(std::move(inputs)), device_(device) {
    values_.resize(graph.values.size());
  }

  // A view is made on request.
  [[nodiscard]] at::Tensor tensor(ValueId id) const {
    if (values_[id].defined()) return values_[id];
    const graph::Value& view = graph_[id];
    const at::Tensor& base = values_.at(view.base);
    return base.as_strided(view.shape, view.strides, base.storage_offset() + view.offset);
  }
  const at::Tensor& keep(ValueId id) { return values_[id] = tensor(id); }
  void release(ValueId id) { values_[id].reset(); }

  // Everything after relies on the strides that the graph predicted.
  void store(ValueId id, at::Tensor tensor) {
    const graph::Value& value = graph_[id];
    TORCH_INTERNAL_ASSERT(tensor.sizes() == value.shape, "torch_accel mispredicted a shape");
    values_[id] = graph::same_layout(value.shape, value.strides, tensor.strides())
                      ? std::move(tensor)
                      : tensor.new_empty_strided(value.shape, value.strides).copy_(tensor);
  }

  const void* read(ValueId id) override {
    if (id == graph::kAbsent) return nullptr;
    const graph::Location location =
        is_row_major(graph_[id]) ? locate(id)
                                 : location_of(copies_.emplace_back(tensor(id).contiguous()));
    return location.on_host(core::Access::kRead);
  }

  graph::Location locate(ValueId id) override {
    return location_of(values_[graph_.root(id)], graph_[id].offset);
  }

  graph::Location allocate(ValueId id) override {
    const auto& [shape, strides, type, foreign, base, offset] = graph_[id];
    const c10::ScalarType dtype = trace::dtype_of(type);
    values_[id] = device_.is_cpu()
                      ? at::detail::empty_strided_cpu(shape, strides, dtype)
                      : at::empty_strided(shape, strides, at::TensorOptions(dtype).device(device_));
    return location_of(values_[id]);
  }

  graph::WeightState weight_state(ValueId id) override {
    const at::Tensor& weight = values_[graph_.root(id)];
    core::Memory* memory = memory_behind(weight);
    if (memory == nullptr) return watch_cpu_weight(weight);
    return {memory->shelf(), memory->version()};
  }

  [[nodiscard]] int64_t thread_count() const override {
    // Only OpenMP promises that the ranges run at the same time.
    return AT_PARALLEL_OPENMP != 0 ? at::get_num_threads() : 1;
  }
  void run_together(int64_t count, const RangeTask& task) override {
    at::parallel_for(0, count, 1, task);
  }

 private:
  const graph::Graph& graph_;
  trace::Tensors values_;
  c10::Device device_;
  trace::Tensors copies_;
};

void run_on_aten(const graph::Node& node, const trace::Trace& trace, TensorFrame& frame) {
  const StockScope stock;
  for (const graph::Step& step : node.steps) {
    const auto& [operands, run] = trace.stock_steps.at(step.outputs.front());
    trace::Tensors tensors;
    for (const ValueId id : operands) tensors.push_back(frame.tensor(id));
    tensors = run(tensors);
    for (size_t i = 0; i < step.outputs.size(); ++i)
      frame.store(step.outputs[i], std::move(tensors.at(i)));
    // Nothing else reads the result of a step that was fused.
    if (&step != &node.head()) frame.release(std::prev(&step)->outputs.front());
  }
}

}  // namespace

trace::Values run_plan(const graph::Plan& plan, const trace::Trace& trace, trace::Tensors inputs,
                       c10::Device device) {
  TensorFrame frame(plan.graph(), std::move(inputs), device);
  for (const graph::Plan::Stage& stage : plan.stages()) {
    if (stage.executable) {
      stage.executable->run(frame);
    } else if (device.is_cpu()) {  // On accel tensors the fallback counts them.
      core::count(core::Counter::kAtenOps, stage.op_count);
    }
    for (size_t i = 0; i < stage.dead.size(); ++i) {
      if (!stage.executable) run_on_aten(stage.partition.nodes[i], trace, frame);
      for (const ValueId id : stage.dead[i]) frame.release(id);
    }
  }
  auto next = trace.result_tensors.begin();
  return trace::replace_all_tensors(trace.results, [&](const at::Tensor& /*placeholder*/) {
    const auto [id, is_detached] = *next++;
    return is_detached ? frame.keep(id).detach() : frame.keep(id);
  });
}

}  // namespace torch_accel::aten
