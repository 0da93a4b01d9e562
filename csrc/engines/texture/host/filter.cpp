#include "engines/texture/host/filter.h"

#include <cmath>

#include "core/aligned.h"
#include "core/pages.h"
#include "cpu/team.h"

namespace torch_accel::texture::host {
namespace {

// Below this, Winograd's transforms cost more than they save.
constexpr int64_t kLeastWinogradChannels = 16;
constexpr float kMostGain = 0x1p14F;
// Trained filters weigh an input this much less in some outputs than in others.
constexpr float kUsualSpread = 32;
// The kernel bounds the inputs, and this the products.
constexpr float kLargestWeight = 0x1p32F;
// Up to this many of an output's weights can be zero by chance.
constexpr int64_t kMostZeros = 3;
constexpr int kFixedPointBits = 10;
// Fewer are packed before a second thread has woken.
constexpr int64_t kWeightsForThreads = int64_t{1} << 15;

// The panel's weights, with the inputs as its batch.
Image image_of(const Panel& panel, const ConvProblem& problem, int64_t lanes, float* packed) {
  const auto [height, width] = problem.window.size;
  return Image::interleaved(packed + panel.first_weight,
                            {problem.group_inputs(), panel.vectors * lanes, height, width},
                            panel.vectors * lanes);
}

void pack(const float* source, const Conv& conv, const Panel& panel, const Machine& machine,
          const Image& whole) {
  const auto& [first, group, output, input, row, column] = conv.layout;
  const int64_t per_group = conv.problem.group_outputs();
  const int64_t count = panel.channels.size();
  const Image to = whole.channels({0, count});
  const float* start = source + first + panel.channels.first / per_group * group +
                       panel.channels.first % per_group * output;
  machine.light.copy(
      {const_cast<float*>(start), to.shape, {input, per_group == 1 ? group : output, row, column}},
      to);
  machine.fill(whole.channels({count, whole.shape[kChannel]}), 0);
}

// Whole numbers, or those over a power of two, as in a binomial blur.
bool is_fixed_point(const Image& panel, int64_t output, float largest) {
  const double scale = std::ldexp(1.0, std::max(kFixedPointBits - std::ilogb(largest), 0));
  for (int64_t index = 0; index < panel.pixels(); ++index) {
    const double scaled = panel.at(0, 0, index)[output] * scale;
    if (scaled != std::trunc(scaled)) return false;
  }
  return true;
}

std::vector<float> gains_of(std::span<const Image> panels, std::span<const FilterSurvey> surveys) {
  const int64_t inputs = panels.front().shape[kBatch];
  std::vector<float> gains(2 * inputs, 1);
  const auto most = std::span(gains).first(inputs);
  const auto least = std::span(gains).last(inputs);
  std::ranges::fill(most, 0);
  for (const FilterSurvey& survey : surveys) {
    for (int64_t i = 0; i < inputs; ++i) {
      most[i] = std::max(most[i], survey.most[i]);
      least[i] = std::min(least[i], survey.least[i]);
    }
  }
  // The zeros of pruned inputs and outputs do no harm.
  const auto most_zeros = static_cast<float>(9 * std::ranges::count(most, 0.0F) + kMostZeros);
  for (size_t index = 0; index < panels.size(); ++index) {
    const FilterSurvey& survey = surveys[index];
    for (int64_t i = 0; i < std::ssize(survey.total); ++i) {
      if (survey.total[i] == 0) continue;
      if (!(survey.total[i] < kLargestWeight) || survey.zeros[i] > most_zeros ||
          is_fixed_point(panels[index], i, survey.largest[i])) {
        return {};
      }
    }
  }
  for (int64_t i = 0; i < inputs; ++i) {
    most[i] = std::max(most[i] * kMostGain, 1.0F);
    least[i] = std::clamp(least[i] * kUsualSpread * kMostGain, 1.0F, most[i]);
  }
  return gains;
}

}  // namespace

bool suits_winograd(const ConvProblem& problem) {
  constexpr graph::Pair kOnes{1, 1};
  const graph::Window& window = problem.window;
  return window.size == graph::Pair{3, 3} && window.stride == kOnes && window.dilation == kOnes &&
         problem.groups == 1 &&
         std::min(problem.group_inputs(), problem.group_outputs()) >= kLeastWinogradChannels;
}

std::vector<Panel> panels_of(const ConvProblem& problem, const Machine& machine) {
  const bool is_depthwise = problem.is_depthwise();
  const int64_t groups = is_depthwise ? 1 : problem.groups;
  const int64_t outputs = problem.output[kChannel] / groups;
  const int64_t vectors = core::ceil_div(outputs, machine.lanes);
  const int64_t usual = machine.products.panel_vectors;
  // A panel of one vector would wait for its loads, so a narrow kind takes in the odd one.
  int64_t parts = usual == 2 ? std::max<int64_t>(vectors / 2, 1) : core::ceil_div(vectors, usual);
  if (suits_winograd(problem)) parts = core::ceil_div(vectors, machine.winograd.panel_vectors);

  std::vector<Panel> panels;
  panels.reserve(groups * parts);
  int64_t first_weight = 0;
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t index = 0; index < parts; ++index) {
      const Range own = share_of(vectors, index, parts);
      const Range channels{group * outputs + own.first * machine.lanes,
                           group * outputs + std::min(own.end * machine.lanes, outputs)};
      panels.push_back({channels, own.size(),
                        is_depthwise ? channels.first : group * problem.group_inputs(),
                        first_weight});
      first_weight += own.size() * machine.lanes * problem.group_inputs() * problem.taps();
    }
  }
  return panels;
}

Filter::Filter(const float* source, const Conv& conv, const Machine& machine,
               core::Threads& threads, bool is_kept) {
  const ConvProblem& problem = conv.problem;
  const std::vector<Panel> panels = panels_of(problem, machine);
  const int64_t size = panels.back().first_weight + panels.back().vectors * machine.lanes *
                                                        problem.group_inputs() * problem.taps();
  weights = is_kept ? core::allocate_pages<float>(size) : core::allocate_aligned<float>(size);
  std::vector<Image> images;
  images.reserve(panels.size());
  for (const Panel& panel : panels)
    images.push_back(image_of(panel, problem, machine.lanes, weights.get()));
  std::vector<FilterSurvey> surveys(
      suits_winograd(problem) ? panels.size() : 0,
      FilterSurvey(problem.group_inputs(), machine.winograd.panel_vectors * machine.lanes));

  const int64_t count = std::ssize(panels);
  const int64_t workers = size < kWeightsForThreads ? 1 : std::min(count, threads.thread_count());
  cpu::run_items(threads, workers, {&count, 1},
                 [&](int64_t /*phase*/, int64_t index, int64_t /*worker*/) {
                   pack(source, conv, panels[index], machine, images[index]);
                   if (surveys.empty()) return;
                   machine.winograd.survey(images[index].data, problem.group_inputs(),
                                           panels[index].vectors, surveys[index]);
                 });
  if (!surveys.empty()) gains = gains_of(images, surveys);
}

}  // namespace torch_accel::texture::host
