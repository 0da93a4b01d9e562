#pragma once

#include "graph/partition.h"

namespace torch_accel::graph {

// A placed graph that has been partitioned and compiled.
class Plan {
 public:
  struct Stage {
    Partition partition;
    const Engine* engine;  // Null if the caller runs the stock ops, on ATen or opencl.
    std::unique_ptr<Executable> executable;
    std::vector<std::vector<ValueId>> dead;  // For each node, what nothing reads after it.
    int64_t op_count = 0;
    bool is_on_a_device = false;
    bool overlaps = false;  // Whether the next stage starts before this one has ended.
    // How many of its nodes need nothing from an earlier stage that overlaps.
    size_t independent_nodes = 0;
  };

  Plan(Graph graph, const std::vector<Assignment>& assignments, Engines engines,
       const Context& context);
  // Executables refer to the graph and the partitions.
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] const std::vector<Stage>& stages() const { return stages_; }
  // The number of partitions that have an executable.
  [[nodiscard]] int64_t engine_partitions() const { return engine_partitions_; }
  // A line per partition, with its engine, ops and reason.
  [[nodiscard]] std::string describe(bool with_details) const;

 private:
  void find_overlaps();

  Graph graph_;
  Context context_;
  std::vector<Stage> stages_;
  int64_t engine_partitions_ = 0;
};

// "texture: conv2d+relu x3, max_pool2d"
std::string title_of(const Partition& partition);

}  // namespace torch_accel::graph
