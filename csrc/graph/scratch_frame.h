#pragma once

#include "graph/engine.h"

namespace torch_accel::graph {

// A frame whose values start as zeros, for runs whose results nobody wants.
class ScratchFrame final : public Frame {
 public:
  explicit ScratchFrame(const Graph& graph) : graph_(graph), values_(graph.values.size()) {}

  void run(const Executable& executable, core::Threads& threads) {
    threads_ = &threads;
    executable.run(*this);
  }

  const void* read(ValueId id) override { return id == kAbsent ? nullptr : own(id).bytes.data(); }
  Location locate(ValueId id) override {
    return {own(graph_.root(id)).bytes.data() + graph_[id].offset * bytes_of(graph_[id].type)};
  }
  Location allocate(ValueId id) override { return locate(id); }
  WeightState weight_state(ValueId id) override { return {own(graph_.root(id)).cache, 1, true}; }

  [[nodiscard]] int64_t thread_count() const override { return threads_->thread_count(); }
  void run_together(int64_t count, const RangeTask& task) override {
    threads_->run_together(count, task);
  }

 private:
  struct Zeros {
    std::vector<std::byte> bytes;
    std::shared_ptr<core::PackCache> cache;
  };

  Zeros& own(ValueId id) {
    Zeros& zeros = values_[id];
    if (zeros.cache) return zeros;
    const Value& value = graph_[id];
    zeros.bytes.resize(std::max(value.extent(), value.elements()) * bytes_of(value.type));
    zeros.cache = std::make_shared<core::PackCache>(zeros.bytes.size());
    return zeros;
  }

  const Graph& graph_;
  std::vector<Zeros> values_;
  core::Threads* threads_ = nullptr;
};

}  // namespace torch_accel::graph
