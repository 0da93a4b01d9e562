#include "core/headroom.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string>

namespace torch_accel::core {
namespace {

using std::filesystem::path;

// The number after the word `name`, or the file's first without one.
std::optional<int64_t> number_in(const path& file, std::string_view name = "") {
  std::ifstream words(file);
  words.imbue(std::locale::classic());
  for (std::string word; word != name && words >> word;) {
  }
  int64_t number = 0;
  return words >> number ? std::optional(number) : std::nullopt;
}

// The names in the two versions of control groups.
struct Version {
  std::string_view controller;
  const char *folder, *limit, *usage, *active_files, *inactive_files;
};
constexpr Version kVersions[]{
    {"::", "sys/fs/cgroup", "memory.max", "memory.current", "active_file", "inactive_file"},
    {":memory:", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "total_active_file", "total_inactive_file"}};

void narrow_to_group(Headroom& room, const path& folder, const Version& names) {
  const auto limit = number_in(folder / names.limit);
  if (!limit || *limit >= room.total) return;
  const int64_t used = number_in(folder / names.usage).value_or(0) -
                       number_in(folder / "memory.stat", names.active_files).value_or(0) -
                       number_in(folder / "memory.stat", names.inactive_files).value_or(0);
  room = {std::min(room.available, *limit - used), *limit};
}

}  // namespace

Headroom memory_headroom(const path& root) {
  const auto of_the_machine = [&](std::string_view name) {
    constexpr int64_t kKibibyte = 1024;
    return kKibibyte * number_in(root / "proc/meminfo", name)
                           .value_or(std::numeric_limits<int64_t>::max() / kKibibyte);
  };
  Headroom room{of_the_machine("MemAvailable:"), of_the_machine("MemTotal:")};
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    for (const Version& names : kVersions) {
      const size_t found = line.find(names.controller);
      if (found == std::string::npos) continue;
      path folder = root / names.folder;
      narrow_to_group(room, folder, names);
      for (const path& part : path(line.substr(found + names.controller.size())).relative_path())
        narrow_to_group(room, folder /= part, names);
    }
  }
  return room;
}

}  // namespace torch_accel::core
