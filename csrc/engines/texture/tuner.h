#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "core/disk_cache.h"
#include "engines/texture/conv_choice.h"

namespace torch_accel::texture {

// A kind of launch. All launches of one kind get the same choice.
struct Task {
  std::string label;
  std::string key;                  // In the cache. It names the device and its driver too.
  std::vector<ConvChoice> choices;  // The default first. One that means nothing, if it is no conv.
  int64_t multiply_adds = 0;        // Of the direct algorithm.

  // What tuning has found, or else the default.
  [[nodiscard]] ConvChoice best_known(const core::DiskCache& cache) const;
};

// Times each task's choices where they really run: in the model, with its caches as the layers
// before leave them. While a tuner is active, each call of the model is a round, in which every
// task tries a choice. First all choices are tried, and then the fastest few take turns.
class Tuner {
 public:
  static std::shared_ptr<Tuner> active();
  static void activate(std::shared_ptr<Tuner> tuner);  // Null for none.

  ConvChoice choice_for(const Task& task);
  void record(const Task& task, double seconds);
  void end_round();

  // With `only_finals`, as if no untried choices were left.
  [[nodiscard]] int64_t rounds_left(bool only_finals) const;
  // Gives up the untried choices.
  void start_finals();

  struct Result {
    std::string label;
    std::string choice;
    int64_t launches;  // In a round.
    int64_t multiply_adds;
    double default_seconds;  // Of all those launches, as is the next.
    double best_seconds;
  };
  // In the order of their first launch.
  [[nodiscard]] std::vector<Result> results() const;
  void save(const core::DiskCache& cache) const;

 private:
  struct Search {
    Task task;
    std::vector<size_t> queue;                 // The choices of the rounds to come, from the back.
    std::vector<std::vector<double>> seconds;  // Of each choice's rounds.
    bool in_finals = false;
    int64_t launches = 0;
    int64_t launches_in_round = 0;
    double seconds_in_round = 0;

    void start_finals();
    [[nodiscard]] double time_of(size_t choice) const;
    [[nodiscard]] size_t best() const;
  };

  Search& search_of(const Task& task);

  mutable std::mutex mutex_;
  std::vector<Search> searches_;
  std::map<std::string, size_t> positions_;
};

}  // namespace torch_accel::texture
