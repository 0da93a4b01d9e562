#include "engines/texture/tuner.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "core/fork.h"

namespace torch_accel::texture {
namespace {

// A choice's first round may build its kernel.
constexpr int64_t kRoundsPerChoice = 2;
constexpr int64_t kFinalists = 4;
constexpr int64_t kFinalTurns = 9;
// Less than this is noise.
constexpr double kLeastGain = 1.03;

struct ActiveTuner {
  std::mutex& mutex = core::make_fork_safe_mutex();
  std::shared_ptr<Tuner> tuner;
};

ActiveTuner& active_tuner() {
  static auto* active = new ActiveTuner;
  return *active;
}

}  // namespace

ConvChoice Task::best_known(const core::DiskCache& cache) const {
  const auto tuned = choices.size() > 1 ? cache.load(key) : std::nullopt;
  if (!tuned) return choices.front();
  const auto found = std::ranges::find(choices, *tuned, &ConvChoice::text);
  if (found == choices.end()) return choices.front();
  ConvChoice choice = *found;
  choice.is_tuned = true;
  return choice;
}

std::shared_ptr<Tuner> Tuner::active() {
  const std::scoped_lock lock(active_tuner().mutex);
  return active_tuner().tuner;
}

void Tuner::activate(std::shared_ptr<Tuner> tuner) {
  const std::scoped_lock lock(active_tuner().mutex);
  active_tuner().tuner = std::move(tuner);
}

// In the finals the median, which a lucky moment does not move. Before them the least, which a
// build does not.
double Tuner::Search::time_of(size_t choice) const {
  std::vector<double> times = seconds[choice];
  if (times.empty()) return std::numeric_limits<double>::infinity();
  std::ranges::sort(times);
  return times[in_finals ? (times.size() - 1) / 2 : 0];
}

size_t Tuner::Search::best() const {
  size_t fastest = 0;
  for (size_t choice = 1; choice < seconds.size(); ++choice) {
    if (time_of(choice) < time_of(fastest)) fastest = choice;
  }
  return time_of(fastest) * kLeastGain < time_of(0) ? fastest : 0;
}

void Tuner::Search::start_finals() {
  if (in_finals) return;
  std::vector<size_t> ranking(seconds.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  // The default keeps its place.
  std::ranges::sort(ranking.begin() + 1, ranking.end(), {},
                    [&](size_t choice) { return time_of(choice); });
  std::erase_if(ranking, [&](size_t choice) { return choice != 0 && seconds[choice].empty(); });
  for (size_t rank = 0; rank < ranking.size(); ++rank) {
    auto& times = seconds[ranking[rank]];
    times.assign(rank < kFinalists && !times.empty() ? 1 : 0, time_of(ranking[rank]));
  }
  ranking.resize(std::min<size_t>(ranking.size(), kFinalists));
  queue.clear();
  for (int64_t round = 0; round < kFinalists * kFinalTurns; ++round) {
    queue.push_back(ranking[round % ranking.size()]);
  }
  in_finals = true;
}

Tuner::Search& Tuner::search_of(const Task& task) {
  const auto [entry, is_new] = positions_.try_emplace(task.key, searches_.size());
  if (is_new) {
    Search& search = searches_.emplace_back(Search{task, {}, {}});
    search.seconds.resize(task.choices.size());
    for (size_t choice = task.choices.size(); choice-- > 0;) {
      search.queue.insert(search.queue.end(), kRoundsPerChoice, choice);
    }
  }
  return searches_[entry->second];
}

ConvChoice Tuner::choice_for(const Task& task) {
  const std::scoped_lock lock(mutex_);
  const Search& search = search_of(task);
  return search.task.choices[search.queue.empty() ? search.best() : search.queue.back()];
}

void Tuner::record(const Task& task, double seconds) {
  const std::scoped_lock lock(mutex_);
  Search& search = search_of(task);
  search.seconds_in_round += seconds;
  ++search.launches_in_round;
}

void Tuner::end_round() {
  const std::scoped_lock lock(mutex_);
  for (Search& search : searches_) {
    const double seconds = std::exchange(search.seconds_in_round, 0);
    const int64_t launches = std::exchange(search.launches_in_round, 0);
    if (search.queue.empty()) continue;
    if (launches > 0) {
      search.launches = launches;
      search.seconds[search.queue.back()].push_back(seconds);
    }
    search.queue.pop_back();
    if (search.queue.empty()) search.start_finals();
  }
}

int64_t Tuner::rounds_left(bool only_finals) const {
  const std::scoped_lock lock(mutex_);
  int64_t most = 0;
  for (const Search& search : searches_) {
    const int64_t queued = only_finals && !search.in_finals ? 0 : std::ssize(search.queue);
    most = std::max(most, queued + (search.in_finals ? 0 : kFinalists * kFinalTurns));
  }
  return most;
}

void Tuner::start_finals() {
  const std::scoped_lock lock(mutex_);
  for (Search& search : searches_) search.start_finals();
}

std::vector<Tuner::Result> Tuner::results() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Result> results;
  for (const Search& search : searches_) {
    const Task& task = search.task;
    results.push_back(
        {task.label, task.multiply_adds == 0 ? "" : task.choices[search.best()].text(),
         search.launches, task.multiply_adds, search.time_of(0), search.time_of(search.best())});
  }
  return results;
}

void Tuner::save(const core::DiskCache& cache) const {
  const std::scoped_lock lock(mutex_);
  for (const Search& search : searches_) {
    const Task& task = search.task;
    if (task.choices.size() > 1) cache.store(task.key, task.choices[search.best()].text());
  }
}

}  // namespace torch_accel::texture
