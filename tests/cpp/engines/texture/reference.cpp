#include "engines/texture/reference.h"

namespace torch_accel::testing {
namespace {

using graph::Op;

struct Position {
  int64_t n, channel, row, column;
};

class Reference {
 public:
  Reference(const graph::Graph& graph, const graph::Step& step, const std::vector<Floats>& values)
      : graph_(graph), step_(step), values_(values) {}

  [[nodiscard]] double at(const Position& p) const {
    switch (step_.op) {
      case Op::kConv2d:
        return conv(p);
      case Op::kBatchNorm:
        return (element(0, p) - term(3, p, 0)) * term(1, p, 1) /
                   std::sqrt(term(4, p, 1) + std::get<graph::NormParams>(step_.params).epsilon) +
               term(2, p, 0);
      case Op::kMap:  // A sum or a ReLU.
        if (step_.inputs.size() == 2) return element(0, p) + element(1, p);
        return element(0, p) < 0 ? 0 : element(0, p);
      default:
        return pool(p);
    }
  }

 private:
  [[nodiscard]] const graph::Shape& shape(size_t operand) const {
    return graph_[step_.inputs[operand]].shape;
  }
  [[nodiscard]] double element(size_t operand, const Position& p) const {
    const graph::Shape& s = shape(operand);
    return values_[step_.inputs[operand]]
                  [((p.n * s[1] + p.channel) * s[2] + p.row) * s[3] + p.column];
  }
  [[nodiscard]] double term(size_t operand, const Position& p, double absent) const {
    const graph::ValueId id = step_.inputs[operand];
    return id == graph::kAbsent ? absent : values_[id][p.channel];
  }

  // Calls visit(i, j, row, column) for each tap that lies inside the input.
  template <typename Visit>
  void slide(const graph::Window& w, const Position& p, Visit visit) const {
    for (int64_t tap = 0; tap < w.size[0] * w.size[1]; ++tap) {
      const int64_t i = tap / w.size[1];
      const int64_t j = tap % w.size[1];
      const int64_t row = p.row * w.stride[0] - w.pad_before[0] + i * w.dilation[0];
      const int64_t column = p.column * w.stride[1] - w.pad_before[1] + j * w.dilation[1];
      if (row >= 0 && row < shape(0)[2] && column >= 0 && column < shape(0)[3]) {
        visit(i, j, row, column);
      }
    }
  }

  [[nodiscard]] double conv(const Position& p) const {
    double sum = term(2, p, 0);
    const auto& params = std::get<graph::ConvParams>(step_.params);
    const int64_t inputs = shape(1)[1];
    const int64_t first = p.channel / (shape(1)[0] / params.groups) * inputs;
    slide(params.window, p, [&](int64_t i, int64_t j, int64_t row, int64_t column) {
      for (int64_t k = 0; k < inputs; ++k) {
        sum += element(0, {p.n, first + k, row, column}) * element(1, {p.channel, k, i, j});
      }
    });
    return sum;
  }

  [[nodiscard]] double pool(const Position& p) const {
    const auto& params = std::get<graph::PoolParams>(step_.params);
    double largest = -std::numeric_limits<double>::infinity();
    double sum = 0;
    int64_t count = 0;
    slide(params.window, p, [&](int64_t /*i*/, int64_t /*j*/, int64_t row, int64_t column) {
      const double value = element(0, {p.n, p.channel, row, column});
      if (value > largest || std::isnan(value)) largest = value;
      sum += value;
      ++count;
    });
    if (params.count_include_pad) count = params.window.size[0] * params.window.size[1];
    return step_.op == Op::kMaxPool2d ? largest : sum / static_cast<double>(count);
  }

  const graph::Graph& graph_;
  const graph::Step& step_;
  const std::vector<Floats>& values_;
};

}  // namespace

std::vector<Floats> evaluate_images(const graph::Graph& graph, std::vector<Floats> values) {
  for (const graph::Node& node : graph.nodes) {
    for (const graph::Step& step : node.steps) {
      const graph::Shape& s = graph[step.outputs[0]].shape;
      const Reference reference(graph, step, values);
      Floats result;
      for (int64_t i = 0; i < core::product(s); ++i) {
        const Position p{i / s[3] / s[2] / s[1], i / s[3] / s[2] % s[1], i / s[3] % s[2], i % s[3]};
        result.push_back(static_cast<float>(reference.at(p)));
      }
      values[step.outputs[0]] = std::move(result);
    }
  }
  return values;
}

}  // namespace torch_accel::testing
