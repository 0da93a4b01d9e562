#include "core/headroom.h"

#include <gtest/gtest.h>

#include <fstream>

#include "support/sandbox.h"

namespace torch_accel::core {
namespace {

TEST(Headroom, IsTheTightestOfTheMachineAndItsControlGroups) {
  const testing::TemporaryFolder root;
  const auto write = [&](const std::string& name, const char* text) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    std::ofstream(root.path() / name) << text;
  };
  const auto room = [&] {
    const Headroom found = memory_headroom(root.path());
    return std::array{found.available, found.total};
  };
  write("proc/meminfo", "MemTotal: 100 kB\nMemFree: 1 kB\nMemAvailable: 50 kB\n");
  write("proc/self/cgroup", "4:memory:/old\n0::/outer/inner\n");
  write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  EXPECT_EQ(room(), (std::array<int64_t, 2>{51200, 102400}));

  write("sys/fs/cgroup/outer/memory.max", "9000\n");
  write("sys/fs/cgroup/outer/memory.current", "8000\n");
  write("sys/fs/cgroup/outer/memory.stat", "anon 5000\ninactive_file 2000\nactive_file 500\n");
  EXPECT_EQ(room(), (std::array<int64_t, 2>{3500, 9000}));

  write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "4000\n");
  write("sys/fs/cgroup/memory/old/memory.usage_in_bytes", "3000\n");
  EXPECT_EQ(room(), (std::array<int64_t, 2>{1000, 4000}));
}

}  // namespace
}  // namespace torch_accel::core
