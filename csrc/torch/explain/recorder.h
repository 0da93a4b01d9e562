#pragma once

#include <ATen/record_function.h>

#include <map>

#include "torch/explain/record.h"
#include "torch/runtime/reasons.h"
#include "torch/runtime/dry_run.h"
#include "core/stopwatch.h"
#include "graph/plan.h"
#include "torch/trace/values.h"

namespace torch_accel::aten {

// Writes down the ops of this thread and where they run, without changing that. It is a rehearsal.
class Recorder {
 public:
  // The module that Python is running, and the one within it that TorchScript or a compiled graph
  // is.
  using Locate = std::function<std::pair<std::string, std::string>()>;

  explicit Recorder(Locate locate);
  ~Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  static Recorder* current();

  // While it lives, ops are our own doing, and are left out.
  class Pause {
   public:
    explicit Pause(Recorder* recorder) : recorder_(recorder) {
      if (recorder_ != nullptr) ++recorder_->depth_;
    }
    ~Pause() {
      if (recorder_ != nullptr) --recorder_->depth_;
    }
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

   private:
    Recorder* recorder_;
  };

  // Of the op that is running.
  void note_refusal(const Refusal& refusal);
  // The opencl engine has run it, or a part of it, or has declined to.
  void note_native(std::string reason, const graph::Work& work, int device);
  void note_native_objection(std::string objection);
  // It has no plan if there is a `refusal`, which then holds for its ops as they come one by one.
  void note_group(std::string refusal);

  // A run of a plan: `begin_plan`, `add_stage` with a function that runs each, and `end_plan`.
  void begin_plan(const graph::Plan& plan, const graph::Context& context,
                  const trace::Tensors& inputs, bool is_group, std::string findings);
  void add_stage(const graph::Plan::Stage& stage, const std::function<void()>& run);
  // Within a stage of stock ops on accel tensors, any of which the opencl engine may have taken.
  void end_node();
  void end_plan(const trace::Tensors& outputs);

  [[nodiscard]] Record finish();

 private:
  // What has happened since the start of a lone op, or of a node of stock ops.
  struct Stretch {
    int64_t aten_ops_before = 0;
    int64_t moved_before = 0;
    std::string native_reason{};  // Empty unless the opencl engine has run something.
    std::string native_objection{};
    graph::Work native_work{};
    int device = 0;
    core::Stopwatch timer{};
  };
  struct Outcome {
    bool is_native;
    std::string note;          // The reason for opencl, or its objection.
    double estimated_seconds;  // If native.
    double seconds;
    int64_t bytes_moved;
  };
  struct OpenOp {
    std::string name;
    bool is_in_table;
    bool is_layer;
    bool writes;
    trace::Tensors inputs;
    size_t parts_before;
    Stretch whole;
    std::optional<Refusal> refusal{};
  };
  struct OpenPlan {
    const graph::Graph* graph = nullptr;
    graph::Context context;
    bool is_group = false;
    std::string findings;
    std::vector<int64_t> ids;  // By ValueId.
  };
  struct Holder {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // Keeps the address from being reused.
    int64_t value;
  };

  void begin_op(const at::RecordFunction& call);
  void end_op(const at::RecordFunction& call);
  void add_lone_op(const OpenOp& op, const trace::Tensors& outputs);
  void add_part(const graph::Plan::Stage& stage, std::span<const graph::Node> nodes,
                const Outcome& outcome);
  static Record::Part part_for(const Outcome& outcome, const std::string& reason_for_aten);
  [[nodiscard]] Stretch start_stretch() const;
  [[nodiscard]] Outcome outcome_of(const Stretch& stretch) const;
  [[nodiscard]] std::string reason_for(const OpenOp& op) const;
  int64_t value_in(const at::Tensor& tensor);
  void hold(const at::Tensor& tensor, int64_t value);
  int64_t add_value(Record::Value value);
  [[nodiscard]] int64_t bytes_moved() const;

  Locate locate_;
  Recorder* outer_;
  at::CallbackHandle callback_;
  Rehearsal rehearsal_;
  int depth_ = 0;
  std::optional<OpenOp> op_;
  OpenPlan plan_;
  std::optional<Stretch> node_;
  std::vector<Outcome> node_outcomes_;
  std::string group_refusal_;
  std::map<const c10::StorageImpl*, Holder> made_;
  std::map<std::pair<const c10::StorageImpl*, int64_t>, Holder> given_;
  Record record_;
  std::exception_ptr failure_;
};

}  // namespace torch_accel::aten
