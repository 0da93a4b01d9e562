#include "graph/pins.h"

namespace torch_accel::graph {
namespace {

// Takes the last part off a dotted name.
std::string_view pop_name(std::string_view& path) {
  const size_t dot = path.rfind('.');
  const std::string_view name = path.substr(dot + 1);
  path = path.substr(0, dot == std::string_view::npos ? 0 : dot);
  return name;
}

// The placed module's path. TorchScript leaves lists of modules out of `module`.
std::string_view placed_module(std::string_view module, std::string_view owner) {
  while (!owner.empty()) {
    std::string_view outer = module;
    if (pop_name(outer) == pop_name(owner)) module = outer;
  }
  return module;
}

bool lies_in(std::string_view module, std::string_view outer) {
  return outer.empty() || module == outer ||
         (module.starts_with(outer) && module[outer.size()] == '.');
}

struct Claim {
  std::string_view module;
  core::EngineKind engine;
  bool is_own;  // Whether the step itself reads a pinned weight.

  bool operator==(const Claim&) const = default;
};

std::optional<Claim> own_claim(const Graph& graph, const Step& step,
                               std::span<const std::optional<Pin>> inputs) {
  for (const ValueId id : step.inputs) {
    if (id == kAbsent || graph.root(id) >= std::ssize(inputs)) continue;
    if (const auto& pin = inputs[graph.root(id)]) {
      return Claim{placed_module(step.module, pin->owner), pin->engine, true};
    }
  }
  return std::nullopt;
}

// Over the neighbouring light steps of the same module. An inner module's claim stands.
void spread(std::span<Step* const> steps, std::span<std::optional<Claim>> claims, int64_t start,
            int64_t direction) {
  const std::optional<Claim> source = claims[start];
  if (!source || !source->is_own) return;
  for (int64_t i = start + direction; i >= 0 && i < std::ssize(steps); i += direction) {
    auto& claim = claims[i];
    if (!lies_in(steps[i]->module, source->module) || claim == source) return;
    if (claim && (claim->is_own || claim->module.size() >= source->module.size())) continue;
    if (steps[i]->is_layer()) return;
    claim = {source->module, source->engine, false};
  }
}

}  // namespace

UnmetPin::UnmetPin(std::string_view op, std::string_view module, core::EngineKind engine,
                   std::string_view cause)
    : core::Error("the ", op, module.empty() ? "" : core::concat(" of '", module, "'"),
                  " is pinned to ", core::engine_name(engine), ", but ", cause,
                  ". Pin it to another engine, or to 'auto'.") {}

void apply_pins(Graph& graph, std::span<const std::optional<Pin>> inputs,
                std::optional<core::EngineKind> default_pin) {
  std::vector<Step*> steps;
  std::vector<std::optional<Claim>> claims;
  for (Node& node : graph.nodes) {
    for (Step& step : node.steps) {
      steps.push_back(&step);
      claims.push_back(own_claim(graph, step, inputs));
    }
  }

  for (int64_t start = 0; start < std::ssize(steps); ++start) {
    spread(steps, claims, start, -1);
    spread(steps, claims, start, 1);
  }
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto& claim = claims[i];
    steps[i]->pin = claim ? claim->engine : default_pin;
  }
}

}  // namespace torch_accel::graph
