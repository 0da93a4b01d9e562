#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/settings.h"
#include "graph/frame.h"
#include "graph/ir.h"

namespace torch_accel::graph {

// Everything beside the graph that a plan depends on.
struct Context {
  static constexpr int kCpuTensors = -1;

  core::Settings settings;
  int device = kCpuTensors;  // Else the index of the accel device.
  // False for a lone matrix product, whose operands may be anything.
  bool weights_recur = true;

  [[nodiscard]] bool on_accel() const { return device != kCpuTensors; }
  [[nodiscard]] bool allows(core::EngineKind engine) const {
    return settings.enabled(engine) && (on_accel() || settings.cpu_tensors);
  }
};

// Nodes that one engine runs in one go.
struct Partition {
  core::EngineKind engine = core::EngineKind::kAten;
  std::string reason;  // Why they run there, in a user's words.
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;  // What later partitions or the caller read.
};

// A compiled partition. It holds no tensors, and several threads may run it at once.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual void run(Frame& frame) const = 0;
  // The engine's own choices, a line each, for the debug log.
  [[nodiscard]] virtual std::string details() const { return ""; }
};

// Why not, or nothing if there is no objection.
using Objection = std::optional<std::string>;

class Engine {
 public:
  virtual ~Engine() = default;

  [[nodiscard]] virtual core::EngineKind kind() const = 0;
  [[nodiscard]] virtual bool implements(Op op) const = 0;
  // Whether its values lie in host memory, so that it can take a light op whose input is elsewhere.
  [[nodiscard]] virtual bool works_on_host() const = 0;
  // Whether the op is worth moving data here for. Others come only to the data.
  [[nodiscard]] virtual bool attracts(Op op) const { return is_anchor(op) && implements(op); }
  // Whether anything could be placed here. It is asked on every call, so it must be nearly free.
  [[nodiscard]] virtual bool is_candidate(const Context& context) const {
    return context.allows(kind());
  }

  // Can it run this node, whose head it implements?
  [[nodiscard]] virtual Objection unable(const Graph& graph, const Node& node,
                                         const Context& context) const = 0;
  // Would it beat ATen on this anchor? Asked under `auto` only.
  [[nodiscard]] virtual Objection not_faster(const Graph& graph, const Node& node,
                                             const Context& context) const = 0;
  // `graph` and `partition` outlive the result.
  [[nodiscard]] virtual std::unique_ptr<Executable> compile(const Graph& graph,
                                                            const Partition& partition,
                                                            const Context& context) const = 0;
};

}  // namespace torch_accel::graph
