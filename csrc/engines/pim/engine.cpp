#include "engines/pim/engine.h"

#include "core/text.h"
#include "engines/pim/executable.h"
#include "engines/pim/targets.h"
#include "policy/calibration.h"
#include "policy/rules.h"

namespace torch_accel::pim {
namespace {

using graph::Op;
using graph::Step;
using graph::WhyNot;

static_assert(policy::kMostRows == kMostMatMulRows);

// Light ops run on one thread, out of the cache. Beyond this, ATen is better at them.
constexpr int64_t kMostLightElements = int64_t{1} << 15;

// A larger matrix that lies column by column defeats the prefetcher.
constexpr int64_t kMostElementsByColumn = int64_t{1} << 16;

WhyNot over(std::string_view what, int64_t found, int64_t limit) {
  if (found <= limit) return std::nullopt;
  return core::concat(what, " ", found, " is over ", limit);
}

// Of a matmul or a conv1d: how many input vectors meet each weight.
int64_t rows_of(const graph::Graph& graph, const Step& step) {
  return graph[step.outputs[0]].elements() / graph[step.inputs[1]].shape[0];
}

bool is_grouped(const Step& step) {
  return step.op == Op::kConv1d && std::get<graph::ConvParams>(step.params).groups > 1;
}

bool has_computed_matrix(const graph::Graph& graph, const Step& step) {
  if (step.op != Op::kRecurrent) return !graph.is_input(step.inputs[1]);
  return std::any_of(
      step.inputs.begin() + sweep_input(0, graph::kInputWeights), step.inputs.end(),
      [&](graph::ValueId id) { return id != graph::kAbsent && !graph.is_input(id); });
}

}  // namespace

Engine::Engine() : Engine(host_kernels(cpu::supported_isas().back())) {}

bool Engine::implements(Op op) const {
  return op != Op::kConv2d && !is_resampling(op) && op != Op::kCompare && op != Op::kWhere &&
         op != Op::kOpaque;
}

WhyNot Engine::unable(const graph::Graph& graph, const graph::Node& node,
                      const graph::Context& /*context*/) const {
  const Step& step = node.head();
  if (step.op == Op::kConv1d && std::get<graph::ConvParams>(step.params).transposed) {
    return "the conv is transposed";
  }
  if (is_grouped(step)) {
    return over("the count of products", rows_of(graph, step) * graph[step.inputs[1]].elements(),
                kMostLightElements);
  }
  if (step.op == Op::kNormalize && !is_row_major(graph[step.outputs[0]]))
    return "the norm's result is not row-major";
  if (!is_anchor(step.op)) {
    int64_t largest = graph[step.outputs[0]].elements();
    for (const graph::ValueId id : node.operands())
      largest = std::max(largest, graph[id].elements());
    return over("the element count", largest, kMostLightElements);
  }
  if (has_computed_matrix(graph, step)) return "the weights are computed in the same graph";
  if (step.op == Op::kRecurrent) return std::nullopt;
  return over("the count of rows", rows_of(graph, step), kMostMatMulRows);
}

WhyNot Engine::not_faster(const graph::Graph& graph, const graph::Node& node,
                          const graph::Context& context) const {
  const Step& step = node.head();
  const graph::Value& weights = graph[step.inputs[1]];
  if (step.op == Op::kMatMul && !wants_copy(weights, context)) {
    const auto form = in_place_form(weights, {1, weights.shape[0], weights.shape[1]});
    if (!form || (form->input_stride != 1 && weights.elements() > kMostElementsByColumn)) {
      return "the weights do not lie row by row";
    }
  }
  return policy::too_many_rows(graph, step, context);
}

std::unique_ptr<graph::Executable> Engine::compile(const graph::Graph& graph,
                                                   const graph::Partition& partition,
                                                   const graph::Context& context) const {
  Driver& driver = is_simulated(context) ? *target_of(context.settings.pim).driver : host_;
  return make_executable(kernels_, driver, graph, partition, context);
}

std::string Engine::identity(const graph::Context& context) const {
  return core::concat("pim\n", cpu::cpu_identity(), "\n", context.threads, "\n",
                      static_cast<int>(context.settings.precision));
}

std::vector<graph::Probe> Engine::probes(const graph::Context& context) const {
  const auto probe = [&](graph::Term term, int64_t channels, int64_t side, int64_t layers) {
    return policy::layer_probe(*this, context, term, Op::kMatMul, channels, side, layers);
  };
  return {probe(graph::kRuns, 16, 1, 1), probe(graph::kLaunches, 16, 1, 32),
          probe(graph::kBytes, 512, 1, 2), probe(graph::kMultiplyAdds, 256, 8, 2)};
}

}  // namespace torch_accel::pim
