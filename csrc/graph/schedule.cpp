#include "graph/schedule.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

namespace torch_accel::graph {
namespace {

// Who has used each range of one memory.
class History {
 public:
  void note(size_t task, const MemoryUse& access, std::vector<size_t>& earlier) {
    const auto first = split_at(access.begin);
    const auto last = split_at(access.end);
    for (auto range = first; range != last; ++range) {
      auto& [writer, readers] = range->second;
      if (writer) earlier.push_back(*writer);
      if (access.writes) earlier.insert(earlier.end(), readers.begin(), readers.end());
      readers.push_back(task);
    }
    if (!access.writes || first == last) return;
    ranges_.erase(std::next(first), last);
    first->second = {task, {}};
  }

 private:
  struct Users {
    std::optional<size_t> writer;
    std::vector<size_t> readers;  // Since that write.
  };
  using Ranges = std::map<int64_t, Users>;  // Each goes on to the next one's start.

  Ranges::iterator split_at(int64_t position) {
    return ranges_.try_emplace(position, std::prev(ranges_.upper_bound(position))->second).first;
  }

  Ranges ranges_{{0, {}}};
};

}  // namespace

Dependencies dependencies_of(std::span<const std::vector<MemoryUse>> tasks) {
  std::unordered_map<int64_t, History> histories;
  Dependencies all(tasks.size());
  for (size_t task = 0; task < tasks.size(); ++task) {
    std::vector<size_t>& earlier = all[task];
    for (const MemoryUse& access : tasks[task])
      histories[access.memory].note(task, access, earlier);
    std::erase(earlier, task);
    std::ranges::sort(earlier);
    earlier.erase(std::ranges::unique(earlier).begin(), earlier.end());
  }
  return all;
}

std::vector<int64_t> waves_of(const Dependencies& dependencies, int64_t reach) {
  std::vector<int64_t> waves;
  int64_t highest = 0;
  for (const auto& earlier : dependencies) {
    int64_t wave = std::max<int64_t>(highest - reach, 0);
    for (const size_t task : earlier) wave = std::max(wave, waves[task] + 1);
    highest = std::max(highest, waves.emplace_back(wave));
  }
  return waves;
}

std::vector<size_t> urgent_first(const Dependencies& dependencies,
                                 const std::vector<bool>& urgent) {
  std::vector<std::vector<size_t>> later(dependencies.size());
  std::vector<size_t> missing;
  std::set<std::pair<bool, size_t>> ready;
  for (size_t task = 0; task < dependencies.size(); ++task) {
    for (const size_t earlier : dependencies[task]) later[earlier].push_back(task);
    if (missing.emplace_back(dependencies[task].size()) == 0) ready.emplace(!urgent[task], task);
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    for (const size_t task :
         later[order.emplace_back(ready.extract(ready.begin()).value().second)]) {
      if (--missing[task] == 0) ready.emplace(!urgent[task], task);
    }
  }
  return order;
}

}  // namespace torch_accel::graph
