#include "engines/pim/stepwise_sweep.h"

#include <array>

namespace torch_accel::pim {
namespace {

// Rows of floats, padded to whole groups as the gates' kernel needs.
class State {
 public:
  State(int64_t batch, int64_t length, const float* first)
      : batch_(batch),
        length_(length),
        stride_(core::round_up(length, kGroupRows)),
        values_(batch * stride_) {
    for (int64_t i = 0; first != nullptr && i < batch; ++i) set(i, first + i * length);
  }

  float* row(int64_t index) { return values_.data() + index * stride_; }
  InputRows rows(int64_t count) { return {row(0), stride_, count}; }
  void set(int64_t index, const float* from) { std::copy_n(from, length_, row(index)); }
  void get(int64_t index, float* to) { std::copy_n(row(index), length_, to); }
  void store(float* last) {
    for (int64_t i = 0; last != nullptr && i < batch_; ++i) get(i, last + i * length_);
  }

 private:
  int64_t batch_, length_, stride_;
  std::vector<float> values_;
};

// A group's share of every gate.
std::array<float, kGroupRows> gather(const MatrixShape& shape, int64_t group, const float* sums) {
  std::array<float, kGroupRows> gathered{};
  for (int64_t i = 0; i < shape.banks_in(group); ++i) {
    const auto [first_row, rows] = shape.bank(group, i);
    copy_units(sums + first_row, rows, &gathered[i * kBankRows]);
  }
  return gathered;
}

}  // namespace

void run_stepwise_sweep(const HostRun& run, Driver& driver, const Sweep& sweep) {
  const Bindings& bound = run.bindings;
  const MatrixShape& shape = run.program.matrices[sweep.hidden_weights].shape;
  const int64_t inputs = run.program.matrices[sweep.input_weights].shape.inputs;
  State h(sweep.batch, shape.inputs, bound.at(sweep.first_h));
  State c(sweep.batch, shape.units, bound.at(sweep.first_c));
  State gated(sweep.batch, shape.units, nullptr);
  std::vector<float> input_sums(sweep.batch * shape.outputs());
  std::vector<float> hidden_sums(input_sums.size());
  std::vector<float> projected(sweep.projection ? sweep.batch * shape.inputs : 0);

  for (int64_t n = 0; n < sweep.steps; ++n) {
    const auto multiply = [&](size_t matrix, InputRows x, Operand bias, std::vector<float>& y) {
      driver.multiply({run.program.matrices[matrix], bound.matrices[matrix], x, bound.at(bias),
                       y.data(), bound.threads, n > 0 && matrix == sweep.input_weights});
    };
    const int64_t step = sweep.backwards ? sweep.steps - 1 - n : n;
    const int64_t first = sweep.first_row(step);
    const int64_t batch = sweep.first_row(step + 1) - first;
    multiply(sweep.input_weights, {bound.at(sweep.x) + first * inputs, inputs, batch},
             sweep.input_bias, input_sums);
    multiply(sweep.hidden_weights, h.rows(batch), sweep.hidden_bias, hidden_sums);
    for (int64_t row = 0; row < batch; ++row) {
      for (int64_t group = 0; group < shape.groups(); ++group) {
        const int64_t unit = group * shape.group_units();
        // Only a GRU reads h, and only an LSTM's may be shorter than its units.
        run.kernels.apply_gates(
            sweep.cell,
            {gather(shape, group, &input_sums[row * shape.outputs()]).data(),
             gather(shape, group, &hidden_sums[row * shape.outputs()]).data(),
             h.row(row) + (sweep.projection ? 0 : unit), c.row(row) + unit, gated.row(row) + unit});
      }
    }
    if (sweep.projection) multiply(*sweep.projection, gated.rows(batch), {}, projected);
    for (int64_t row = 0; row < batch; ++row) {
      h.set(row, sweep.projection ? &projected[row * shape.inputs] : gated.row(row));
      h.get(row, bound.at(sweep.y) + (first + row) * sweep.y_stride);
    }
  }
  h.store(bound.at(sweep.last_h));
  c.store(bound.at(sweep.last_c));
}

}  // namespace torch_accel::pim
