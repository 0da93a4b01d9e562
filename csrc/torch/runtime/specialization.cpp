#include "torch/runtime/specialization.h"

#include "torch/runtime/engines.h"
#include "torch/runtime/stock_scope.h"
#include "core/log.h"

namespace torch_accel::aten {
namespace {

trace::Trace trace_call(const Source& source, trace::Arguments arguments, c10::Device device) {
  const StockScope stock;  // For the ops that run on dummies.
  trace::Tracer tracer(device);
  trace::Values placeholders;
  for (const c10::IValue& argument : arguments) placeholders.push_back(tracer.add_input(argument));
  trace::Values results = source.trace(tracer, std::move(placeholders));
  return std::move(tracer).finish(std::move(results));
}

// Of a plan that leaves everything to ATen: what holds for a lone layer, or for a group's light
// ops.
Refusal refusal_in(const graph::Plan& plan, bool is_group) {
  Refusal refusal{"no layer next to it runs on an engine", true};
  for (const graph::Plan::Stage& stage : plan.stages()) {
    if (!is_group) refusal.work += aten_work(plan.graph(), stage.partition.nodes);
    for (const graph::Node& node : stage.partition.nodes) {
      if (!node.head().is_layer()) continue;
      refusal.is_pinned = refusal.is_pinned && node.head().pin;
      if (!is_group) refusal.reason = stage.partition.reason;
    }
  }
  return refusal;
}

bool has_layer_pinned_to_an_engine(const graph::Plan& plan) {
  return std::ranges::any_of(plan.stages(), [](const graph::Plan::Stage& stage) {
    return stage.executable && std::ranges::any_of(stage.partition.nodes, [](const auto& node) {
             return node.head().pin.has_value();
           });
  });
}

}  // namespace

std::shared_ptr<const Specialization> specialize(const Source& source, trace::Arguments arguments,
                                                 const Circumstances& given) {
  const graph::Context& context = given.context;
  auto made = std::make_shared<Specialization>(context);
  const auto report = [&](const std::string& text) {
    if (!core::logs(core::LogLevel::kInfo)) return;
    core::log(core::LogLevel::kInfo,
              core::concat("plan for ", source.name, " on ", given.device, text));
  };
  const auto op_by_op = [&](const std::string& reason) {
    report("\n  none, so its ops are placed one by one (" + reason + ")");
    made->refusal.reason = reason;
    return made;
  };
  if (given.needs_gradients) return op_by_op(kGradientsAreNeeded);

  try {
    made->trace = trace_call(source, arguments, given.device);
  } catch (const std::exception& error) {
    return op_by_op(core::first_line(error.what()));
  }
  graph::Graph graph = std::move(made->trace.graph);
  apply_pins(graph, given.pins.inputs, given.pins.region);

  graph::Contest::Entrant ruled;
  try {
    ruled = std::make_shared<const graph::Plan>(graph, host().engines, context);
  } catch (const graph::UnmetPin&) {
    throw;
  } catch (const core::Error& error) {
    core::warn_once("some ops run on aten instead of their engine: " + error.problem());
    return op_by_op(core::first_line(error.what()));
  }
  made->refusal = refusal_in(*ruled, source.is_group());
  const bool uses_engines = ruled->engine_partitions() > 0;
  const bool is_left = uses_engines && !context.settings.takes_all(core::EngineKind::kPim) &&
                       !ruled->pays_off() && !has_layer_pinned_to_an_engine(*ruled);
  if (is_left) {
    op_by_op("most of its group would be left to aten, so that is not fused");
  } else {
    if (core::logs(core::LogLevel::kInfo))
      report(ruled->describe(core::logs(core::LogLevel::kDebug)));
    if (uses_engines) made->plan = ruled;
  }

  if (given.may_contest) {
    // Ops that run one by one reach the host's engines too, if the switch is on.
    const bool host_runs = !is_left || context.on_accel() || core::settings().cpu_tensors;
    auto rivals = graph::Contest::rivals(*ruled, host_runs, host(), context);
    if (!rivals.empty()) {
      made->contest = std::make_unique<graph::Contest>(std::move(graph), context, host(),
                                                       made->plan, std::move(rivals));
    }
  }
  if (!made->plan && !made->contest) made->trace = {};
  return made;
}

}  // namespace torch_accel::aten
