#include "engines/texture/host/resizing.h"

#include <cmath>

namespace torch_accel::texture::host {
namespace {

using Mode = graph::UpsampleParams::Mode;

// Keys' cubic, whose slope at distance 1 is `slope`.
float cubic(float distance, float slope) {
  const float x = std::abs(distance);
  if (x < 1) return ((slope + 2) * x - (slope + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * slope : 0;
}

class Sampler {
 public:
  Sampler(const graph::UpsampleParams& params, float step, int64_t inputs)
      : params_(params), step_(step), inputs_(inputs) {}

  void add_copy(int64_t position) {
    taps_.positions.push_back(std::clamp<int64_t>(position, 0, inputs_ - 1));
  }
  void add(int64_t position, float weight) {
    add_copy(position);
    taps_.weights.push_back(weight);
  }

  void add_output(float output) {
    if (params_.antialiases) return add_smoothed(output);
    if (params_.mode == Mode::kNearest) return add_copy(static_cast<int64_t>(step_ * output));
    if (params_.mode == Mode::kNearestExact)
      return add_copy(static_cast<int64_t>(step_ * (output + 0.5F)));
    float position = params_.aligns_corners ? step_ * output : step_ * (output + 0.5F) - 0.5F;
    if (params_.mode == Mode::kLinear) position = std::max(position, 0.0F);
    const int64_t low = std::min(static_cast<int64_t>(std::floor(position)), inputs_ - 1);
    const float share = std::min(position - static_cast<float>(low), 1.0F);
    if (params_.mode == Mode::kLinear) {
      add(low, 1 - share);
      return add(low + 1, share);
    }
    for (const int offset : {-1, 0, 1, 2})
      add(low + offset, cubic(static_cast<float>(offset) - share, -0.75F));
  }

  void end_output() { taps_.starts.push_back(std::ssize(taps_.positions)); }
  Taps finish() && { return std::move(taps_); }

 private:
  // The filter widens with the step, and is cut off at the edges.
  void add_smoothed(float output) {
    const float spread = std::max(step_, 1.0F);
    const double reach = (params_.mode == Mode::kLinear ? 1.0F : 2.0F) * spread;
    const auto center = static_cast<float>(step_ * (output + 0.5));
    const auto edge = [&](double offset) {
      return static_cast<int64_t>(std::trunc(static_cast<float>(center + offset) + 0.5));
    };
    const int64_t first = std::max<int64_t>(edge(-reach), 0);
    const int64_t end =
        std::min({edge(reach), inputs_, first + 2 * static_cast<int64_t>(std::ceil(reach)) + 1});
    float total = 0;
    for (int64_t position = first; position < end; ++position) {
      const float distance = (static_cast<float>(position) - center + 0.5F) / spread;
      add(position, params_.mode == Mode::kLinear ? std::max(1 - std::abs(distance), 0.0F)
                                                  : cubic(distance, -0.5F));
      total += taps_.weights.back();
    }
    if (total == 0) return;
    for (float& weight : std::span(taps_.weights).last(end - first)) weight /= total;
  }

  graph::UpsampleParams params_;
  float step_;
  int64_t inputs_;
  Taps taps_{{0}, {}, {}};
};

}  // namespace

Taps taps_of(const Command& command, Axis axis) {
  const auto& [params, axes] = std::get<Resizing>(command.work);
  const int64_t inputs = command.x.shape[axis];
  const int64_t outputs = command.y.shape[axis];
  const bool is_kept = inputs == outputs;
  const bool is_copied = (axis == kRow && axes == 1) ||
                         (is_kept && (params.antialiases || params.mode < Mode::kLinear));
  Sampler sampler(params, params.steps.at(axis - kRow), inputs);
  for (int64_t output = 0; output < outputs; ++output) {
    if (is_copied) {
      sampler.add_copy(output);
    } else if (is_kept && params.mode == Mode::kLinear) {
      sampler.add(output, 1);
      sampler.add(output, 0);
    } else {
      sampler.add_output(static_cast<float>(output));
    }
    sampler.end_output();
  }
  return std::move(sampler).finish();
}

}  // namespace torch_accel::texture::host
