#include "pim/host_target.h"

#include <algorithm>
#include <array>

#include "core/arithmetic.h"

namespace torch_accel::pim {
namespace {

// Inputs are projected this many rows at a time: enough to amortise a pass over their weights,
// and few enough that scratch memory does not grow with the sequence.
constexpr int64_t kRowsPerChunk = 120;
// A thread must get about this many multiply-adds to be worth waking.
constexpr int64_t kWorkPerThread = int64_t{48} * 1024;

// Visiting the groups in the opposite order of the previous pass starts with the weights that
// the cache still holds. The order has no effect on the results.
thread_local bool descending = false;

class SweepRun {
 public:
  SweepRun(const HostKernels& kernels, const LstmSweep& sweep, const Bindings& bindings)
      : kernels_(kernels),
        sweep_(sweep),
        bindings_(bindings),
        groups_(core::ceil_div(sweep.hidden, kBankRows)),
        chunk_steps_(std::clamp<int64_t>(kRowsPerChunk / sweep.batch, 1, sweep.steps)),
        sums_(core::allocate_aligned<float>(groups_ * chunk_steps_ * sweep.batch * kGroupRows)),
        h_{state(sweep.first_h), sweep.hidden} {}

  void run() {
    std::copy_n(state(sweep_.first_c), sweep_.batch * sweep_.hidden, state(sweep_.last_c));
    for (int64_t done = 0; done < sweep_.steps; done += chunk_steps_) {
      const int64_t steps = std::min(chunk_steps_, sweep_.steps - done);
      run_chunk(sweep_.backwards ? sweep_.steps - done - steps : done, steps);
    }
    if (sweep_.last_h == kNoSlot) return;
    for (int64_t row = 0; row < sweep_.batch; ++row) {
      std::copy_n(h_.first + row * h_.stride, sweep_.hidden,
                  state(sweep_.last_h) + row * sweep_.hidden);
    }
  }

 private:
  void run_chunk(int64_t first_step, int64_t steps) {
    const Rows<const float> x = input_rows(first_step, steps);
    const int64_t rows = steps * sweep_.batch;
    // A single step makes one pass over both matrices.
    const bool fused = steps == 1;
    if (!fused) {
      for_each_group(rows * sweep_.inputs, [&](int64_t group) { project(group, x, rows); });
    }
    for (int64_t i = 0; i < steps; ++i) {
      const int64_t step = sweep_.backwards ? steps - 1 - i : i;
      const Rows<float> y{at_step(sweep_.y, first_step + step), sweep_.y.batch_stride};
      const int64_t inputs = sweep_.hidden + (fused ? sweep_.inputs : 0);
      for_each_group(sweep_.batch * inputs, [&](int64_t group) {
        if (fused) project(group, x, rows);
        recur(group, sums(group) + step * sweep_.batch * kGroupRows, y);
      });
      h_ = {y.first, y.stride};
    }
  }

  // sums = biases + x * input weights
  void project(int64_t group, Rows<const float> x, int64_t rows) const {
    std::array<float, kGroupRows> bias{};
    for (const Slot slot : {sweep_.input_bias, sweep_.hidden_bias}) {
      if (slot == kNoSlot) continue;
      for (int64_t gate = 0; gate < kGates; ++gate) {
        const float* from = bindings_.buffers[slot] + gate * sweep_.hidden + group * kBankRows;
        float* to = &bias[gate * kBankRows];
        // A constant count lets the compiler vectorise the usual case.
        if (units(group) == kBankRows) {
          std::transform(from, from + kBankRows, to, to, std::plus<>());
        } else {
          std::transform(from, from + units(group), to, to, std::plus<>());
        }
      }
    }
    for (int64_t row = 0; row < rows; ++row)
      std::ranges::copy(bias, sums(group) + row * kGroupRows);
    multiply(sweep_.input_weights, sweep_.inputs, group, x, rows, sums(group));
  }

  void recur(int64_t group, float* step_sums, Rows<float> y) const {
    multiply(sweep_.hidden_weights, sweep_.hidden, group, h_, sweep_.batch, step_sums);
    const int64_t unit = group * kBankRows;
    kernels_.apply_gates(step_sums, sweep_.batch, units(group),
                         {state(sweep_.last_c) + unit, sweep_.hidden}, {y.first + unit, y.stride});
  }

  void multiply(size_t matrix, int64_t inputs, int64_t group, Rows<const float> x, int64_t rows,
                float* into) const {
    const BoundMatrix& weights = bindings_.matrices[matrix];
    if (const auto* banks = static_cast<const float*>(weights.resident.get())) {
      kernels_.multiply_banks(banks + group * kGroupRows * inputs, inputs, x, rows, into);
    } else {
      kernels_.multiply_rows(
          {weights.rows + group * kBankRows * inputs, sweep_.hidden * inputs, units(group)}, inputs,
          x, rows, into);
    }
  }

  // `inputs` is the number of input elements that each weight row meets.
  template <typename Task>
  void for_each_group(int64_t inputs, const Task& task) const {
    descending = !descending;
    const auto visit = [&task, backwards = descending](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) task(backwards ? end - 1 - (i - begin) : i);
    };
    const int64_t grain = core::ceil_div(kWorkPerThread, inputs * kGroupRows);
    if (groups_ < 2 * grain) return visit(0, groups_);
    bindings_.parallel_for(groups_, grain, visit);
  }

  // The inputs of these steps, step by step, at one stride.
  Rows<const float> input_rows(int64_t first_step, int64_t steps) {
    const Sequence& x = sweep_.x;
    if (sweep_.batch == 1) return {at_step(x, first_step), x.step_stride};
    if (steps == 1 || x.step_stride == sweep_.batch * x.batch_stride) {
      return {at_step(x, first_step), x.batch_stride};
    }
    gathered_.resize(steps * sweep_.batch * sweep_.inputs);
    float* to = gathered_.data();
    for (int64_t step = first_step; step < first_step + steps; ++step) {
      for (int64_t row = 0; row < sweep_.batch; ++row) {
        to = std::copy_n(at_step(x, step) + row * x.batch_stride, sweep_.inputs, to);
      }
    }
    return {gathered_.data(), sweep_.inputs};
  }

  [[nodiscard]] float* state(Slot slot) const {
    return bindings_.buffers[slot] + sweep_.state_offset;
  }
  [[nodiscard]] float* at_step(const Sequence& sequence, int64_t step) const {
    return bindings_.buffers[sequence.slot] + sequence.offset + step * sequence.step_stride;
  }
  [[nodiscard]] float* sums(int64_t group) const {
    return sums_.get() + group * chunk_steps_ * sweep_.batch * kGroupRows;
  }
  [[nodiscard]] int64_t units(int64_t group) const {
    return std::min(kBankRows, sweep_.hidden - group * kBankRows);
  }

  const HostKernels& kernels_;
  const LstmSweep& sweep_;
  const Bindings& bindings_;
  int64_t groups_;
  int64_t chunk_steps_;
  core::AlignedArray<float> sums_;  // [group][step of the chunk][batch][kGroupRows]
  std::vector<float> gathered_;
  Rows<const float> h_;  // The latest hidden state.
};

}  // namespace

std::shared_ptr<const void> HostTarget::load(const GateMatrix& matrix) const {
  return lay_out_in_banks(matrix);
}

void HostTarget::execute(const Program& program, const Bindings& bindings) const {
  // Flipping once per call keeps the order alternating for each matrix of a stream, whatever the
  // number of passes in between.
  const bool started_descending = descending;
  for (const LstmSweep& sweep : program.sweeps) SweepRun(kernels_, sweep, bindings).run();
  descending = !started_descending;
}

}  // namespace torch_accel::pim
