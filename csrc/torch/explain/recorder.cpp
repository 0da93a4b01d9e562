#include "torch/explain/recorder.h"

#include <ATen/core/function_schema.h>
#include <c10/core/GradMode.h>

#include "torch/runtime/engines.h"
#include "torch/runtime/pins.h"
#include "policy/calibration.h"
#include "engines/opencl/costs.h"
#include "torch/trace/op_names.h"
#include "torch/trace/op_table.h"

namespace torch_accel::aten {
namespace {

using core::Counter;

thread_local Recorder* current_recorder = nullptr;

trace::Tensors dense_tensors_in(trace::Arguments values) {
  trace::Tensors tensors = trace::tensors_in(values);
  std::erase_if(tensors, [](const at::Tensor& tensor) {
    return !tensor.has_storage() || tensor.is_nested() || tensor.is_meta() ||
           tensor.unsafeGetTensorImpl()->is_wrapped_number();
  });
  return tensors;
}

// As in `stats()`, these are no computing ops.
bool allocates_or_transfers(std::string_view op) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"to", "_to_copy", "copy_", "fill_", "zero_", "resize_", "set_", "detach_", "lift_fresh"});
  constexpr auto kStems =
      std::to_array<std::string_view>({"empty", "zeros", "ones", "full", "new_", "arange"});
  return std::ranges::count(kNames, op) > 0 ||
         std::ranges::any_of(kStems, [&](std::string_view stem) { return op.starts_with(stem); });
}

double estimate(const graph::Plan::Stage& stage, std::span<const graph::Node> nodes,
                const graph::Graph& graph, const graph::Context& context) {
  if (stage.engine == nullptr) return host().aten_rates().seconds(aten_work(graph, nodes));
  const core::OwnCounters unseen;
  const std::string identity = stage.engine->identity(context);
  const auto known = graph::known_calibration(identity);
  const graph::Rates rates =
      known ? known->rates
            : graph::calibrate(identity, stage.engine->probes(context), host().threads);
  return rates.seconds(stage.engine->work(graph, stage.partition, context));
}

// A thread that inherits the callback, as autograd's do, has none. Nor has a mere named range.
Recorder* recorder_of(const at::RecordFunction& call) {
  return call.operator_name() ? Recorder::current() : nullptr;
}

}  // namespace

Recorder::Recorder(Locate locate) : locate_(std::move(locate)), outer_(current_recorder) {
  host().aten_rates();
  const auto begin = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    Recorder* self = recorder_of(call);
    if (self != nullptr && self->depth_++ == 0) self->begin_op(call);
    return nullptr;
  };
  const auto end = [](const at::RecordFunction& call, at::ObserverContext* /*none*/) {
    Recorder* self = recorder_of(call);
    if (self == nullptr) return;
    // PyTorch would swallow the exception.
    try {
      if (self->depth_ == 1) self->end_op(call);
    } catch (...) {
      self->failure_ = std::current_exception();
    }
    --self->depth_;
  };
  callback_ = at::addThreadLocalCallback(at::RecordFunctionCallback(begin, end)
                                             .needsInputs(true)
                                             .needsOutputs(true)
                                             .scopes({at::RecordScope::FUNCTION}));
  current_recorder = this;
  ++watchers;
}

Recorder::~Recorder() {
  at::removeCallback(callback_);
  current_recorder = outer_;
  --watchers;
}

Recorder* Recorder::current() { return watchers > 0 ? current_recorder : nullptr; }

void Recorder::note_refusal(const Refusal& refusal) {
  if (op_) op_->refusal = refusal;
}

void Recorder::note_native(std::string reason, const graph::Work& work, int device) {
  if (!node_ && !op_) return;
  Stretch& stretch = node_ ? *node_ : op_->whole;
  stretch.native_reason = std::move(reason);
  stretch.native_work += work;
  stretch.device = device;
}

void Recorder::note_native_objection(std::string objection) {
  if (node_ || op_) (node_ ? *node_ : op_->whole).native_objection = std::move(objection);
}

Recorder::Stretch Recorder::start_stretch() const {
  return {rehearsal_.counters[Counter::kAtenOps], bytes_moved()};
}

// An op that is partly on ATen counts as there.
Recorder::Outcome Recorder::outcome_of(const Stretch& stretch) const {
  const bool is_native = !stretch.native_reason.empty() &&
                         rehearsal_.counters[Counter::kAtenOps] == stretch.aten_ops_before;
  Outcome outcome{is_native, is_native ? stretch.native_reason : stretch.native_objection, 0,
                  stretch.timer.seconds(), bytes_moved() - stretch.moved_before};
  if (is_native) {
    outcome.estimated_seconds = opencl::ops::rates_of(stretch.device).seconds(stretch.native_work);
  }
  return outcome;
}

void Recorder::note_group(std::string refusal) {
  ++record_.groups_met;
  group_refusal_ = std::move(refusal);
}

void Recorder::begin_op(const at::RecordFunction& call) {
  const auto schema = call.operator_schema();
  std::string_view name = call.name();
  const bool is_aten = name.starts_with("aten::");
  if (is_aten) name = trace::bare_name(name);
  const auto row = is_aten ? trace::find_op(name, call.overload_name()) : std::nullopt;
  op_ = {std::string(name),
         row.has_value(),
         row && row->row->anchor,
         schema && schema->is_mutable(),
         dense_tensors_in(trace::Arguments(call.inputs().data(), call.inputs().size())),
         record_.parts.size(),
         start_stretch()};
}

void Recorder::end_op(const at::RecordFunction& call) {
  if (!op_) return;
  const OpenOp op = *std::exchange(op_, std::nullopt);
  const trace::Tensors outputs = dense_tensors_in(call.outputs());
  const auto is_new = [&](const at::Tensor& output) {
    return std::ranges::none_of(op.inputs, [&](const auto& in) { return output.is_alias_of(in); });
  };
  const bool has_parts = record_.parts.size() > op.parts_before;
  // On accel tensors the counter knows; CPU tensors mostly never reach us.
  const bool computes =
      rehearsal_.counters[Counter::kAtenOps] > op.whole.aten_ops_before ||
      !op.whole.native_reason.empty() ||
      (!has_parts && !outputs.empty() && outputs.front().is_cpu() &&
       !allocates_or_transfers(op.name) && (op.writes || std::ranges::any_of(outputs, is_new)));
  if (computes) return add_lone_op(op, outputs);
  if (op.inputs.empty() || (allocates_or_transfers(op.name) && !op.name.ends_with("to"))) return;
  // A copy goes on as the value that it is made from.
  for (const at::Tensor& output : outputs) {
    if (!is_new(output) || made_.contains(output.storage().unsafeGetStorageImpl())) continue;
    const bool has_nodes = has_parts && !record_.parts.back().nodes.empty();
    hold(output, has_nodes ? record_.parts.back().nodes.back().outputs[0] : value_in(op.inputs[0]));
  }
}

std::string Recorder::reason_for(const OpenOp& op) const {
  const bool needs_gradients =
      c10::GradMode::is_enabled() && std::ranges::any_of(op.inputs, &at::Tensor::requires_grad);
  if (op.refusal) {
    const bool says_more = needs_gradients && group_refusal_ == kGradientsAreNeeded &&
                           !op.refusal->is_pinned && op.refusal->reason != group_refusal_;
    return says_more ? core::concat(group_refusal_, "; alone it is ", op.refusal->reason)
                     : op.refusal->reason;
  }
  if (region_pin() == core::EngineKind::kAten) return graph::kPinned;
  if (!op.is_in_table) return op.whole.native_objection.empty() ? "no engine has this op" : "";
  if (op.is_layer) return "no engine takes it in this form";
  if (!group_refusal_.empty()) return group_refusal_;
  return core::concat(
      needs_gradients ? kGradientsAreNeeded : "", needs_gradients ? "; then " : "",
      "pim and texture take this op only next to a layer, in TorchScript or torch.compile");
}

void Recorder::add_lone_op(const OpenOp& op, const trace::Tensors& outputs) {
  if (!op.is_in_table) group_refusal_.clear();  // No group holds such an op.
  const Outcome outcome = outcome_of(op.whole);
  Record::Part part = part_for(outcome, reason_for(op));
  Record::Node node{{op.name}, "", {}, {}};
  std::tie(part.caller, node.module) = locate_();

  graph::Work work;
  work[graph::kLaunches] = 1;
  for (const at::Tensor& input : op.inputs) {
    node.inputs.push_back(value_in(input));
    work[graph::kBytes] += static_cast<double>(input.nbytes());
  }
  for (size_t i = op.parts_before; i < record_.parts.size(); ++i) {
    const Record::Part& inner = record_.parts[i];
    if (!inner.nodes.empty()) node.inputs.push_back(inner.nodes.back().outputs[0]);
    part.seconds = std::max(part.seconds - inner.seconds, 0.0);
    part.bytes_moved -= inner.bytes_moved;
  }
  for (const at::Tensor& output : outputs) {
    const auto bytes = static_cast<int64_t>(output.nbytes());
    hold(output, node.outputs.emplace_back(add_value({output.sizes().vec(), bytes})));
    work[graph::kBytes] += static_cast<double>(bytes);
  }
  const bool has_work = op.refusal && op.refusal->work[graph::kBytes] > 0;
  if (!outcome.is_native) {
    part.estimated_seconds = host().aten_rates().seconds(has_work ? op.refusal->work : work);
  }
  part.nodes.push_back(std::move(node));
  record_.parts.push_back(std::move(part));
}

void Recorder::begin_plan(const graph::Plan& plan, const graph::Context& context,
                          const trace::Tensors& inputs, bool is_group, std::string findings) {
  plan_ = {&plan.graph(), context, is_group, std::move(findings), {}};
  for (const at::Tensor& input : inputs) {
    plan_.ids.push_back(input.unsafeGetTensorImpl()->is_wrapped_number() ? -1 : value_in(input));
  }
  plan_.ids.resize(plan.graph().values.size(), -1);
}

Record::Part Recorder::part_for(const Outcome& outcome, const std::string& reason_for_aten) {
  const auto& [is_native, note, estimated_seconds, seconds, moved] = outcome;
  return {is_native ? "opencl" : "aten",
          is_native ? note : with_native_objection(reason_for_aten, note),
          "",
          {},
          estimated_seconds,
          seconds,
          moved};
}

void Recorder::add_stage(const graph::Plan::Stage& stage, const std::function<void()>& run) {
  node_outcomes_.clear();
  node_ = start_stretch();
  run();
  const Stretch rest = *std::exchange(node_, std::nullopt);
  const std::span nodes(stage.partition.nodes);
  if (node_outcomes_.empty()) return add_part(stage, nodes, outcome_of(rest));
  for (size_t i = 0; i < nodes.size(); ++i) add_part(stage, nodes.subspan(i, 1), node_outcomes_[i]);
}

void Recorder::end_node() {
  if (!node_) return;
  node_outcomes_.push_back(outcome_of(*node_));
  node_ = start_stretch();
}

void Recorder::add_part(const graph::Plan::Stage& stage, std::span<const graph::Node> nodes,
                        const Outcome& outcome) {
  const graph::Graph& graph = *plan_.graph;
  const graph::Partition& partition = stage.partition;
  const auto [caller, inner_module] = locate_();
  Record::Part part = part_for(outcome, partition.reason);
  part.caller = caller;
  if (!outcome.is_native) part.estimated_seconds = estimate(stage, nodes, graph, plan_.context);

  for (const graph::Node& node : nodes) {
    if (!node.computes()) continue;
    Record::Node& noted = part.nodes.emplace_back(Record::Node{{}, node.head().module, {}, {}});
    // An eager `linear` arrives as `addmm`.
    const bool is_whole_op = op_ && op_->is_in_table && !plan_.is_group;
    for (const graph::Step& step : node.steps)
      noted.ops.push_back(is_whole_op ? op_->name : step.name);
    if (!plan_.is_group) noted.module = inner_module;
    for (const graph::ValueId id : graph.reads(node)) {
      if (plan_.ids[id] >= 0) noted.inputs.push_back(plan_.ids[id]);
    }
    for (const graph::ValueId id : node.writes()) {
      noted.outputs.push_back(plan_.ids[id] = add_value({graph[id].shape, bytes_in(graph[id])}));
    }
  }
  if (stage.executable) {
    part.engine = core::engine_name(partition.engine);
    part.reason = partition.reason;
    part.is_fused = plan_.is_group;
    part.details = stage.executable->details();
    part.layout = stage.executable->layout();
    for (graph::Residence& residence : part.layout.residences) {
      residence.value = static_cast<graph::ValueId>(plan_.ids[graph.root(residence.value)]);
    }
  }
  if (!plan_.findings.empty()) part.reason += " (" + plan_.findings + ")";
  if (!part.nodes.empty() || part.is_fused) record_.parts.push_back(std::move(part));
}

void Recorder::end_plan(const trace::Tensors& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const graph::ValueId id = plan_.graph->outputs[i];
    if (plan_.ids[id] >= 0 && !plan_.graph->is_input(id)) hold(outputs[i], plan_.ids[id]);
  }
}

Record Recorder::finish() {
  if (failure_) std::rethrow_exception(failure_);
  for (const auto& [address, holder] : made_) {
    if (!holder.storage.expired()) record_.results.push_back(holder.value);
  }
  record_.stats = rehearsal_.counters.read();
  return std::move(record_);
}

int64_t Recorder::value_in(const at::Tensor& tensor) {
  const c10::StorageImpl* storage = tensor.storage().unsafeGetStorageImpl();
  if (const auto found = made_.find(storage); found != made_.end()) return found->second.value;
  const int64_t start = tensor.storage_offset() * tensor.element_size();
  if (const auto found = given_.find({storage, start}); found != given_.end()) {
    return found->second.value;
  }
  const int64_t value = add_value({tensor.sizes().vec(), static_cast<int64_t>(tensor.nbytes()),
                                   reinterpret_cast<intptr_t>(storage), start});
  given_.emplace(std::pair(storage, start), Holder{tensor.storage().getWeakStorageImpl(), value});
  return value;
}

void Recorder::hold(const at::Tensor& tensor, int64_t value) {
  made_.insert_or_assign(tensor.storage().unsafeGetStorageImpl(),
                         Holder{tensor.storage().getWeakStorageImpl(), value});
}

int64_t Recorder::add_value(Record::Value value) {
  record_.values.push_back(std::move(value));
  return std::ssize(record_.values) - 1;
}

int64_t Recorder::bytes_moved() const {
  return rehearsal_.counters[Counter::kBytesToDevice] + rehearsal_.counters[Counter::kBytesToHost];
}

}  // namespace torch_accel::aten
