#include "core/disk_cache.h"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <thread>

#include "support/sandbox.h"

namespace torch_accel::core {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

class StoredEntry : public ::testing::Test {
 protected:
  StoredEntry() { cache.store("key", blob); }
  [[nodiscard]] fs::path file() const { return fs::directory_iterator(folder)->path(); }

  testing::TemporaryFolder root;
  fs::path folder = root.path() / "new" / "folder";
  DiskCache cache{folder};
  std::string blob = "any\n\0bytes"s;
};

TEST_F(StoredEntry, IsFoundUnderItsKeyAlone) {
  EXPECT_EQ(DiskCache(folder).load("key"), blob);
  EXPECT_EQ(cache.load("other"), std::nullopt);
}

TEST_F(StoredEntry, IsPrivateToTheUser) {
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
}

TEST_F(StoredEntry, IsAMissWhenCutShort) {
  for (uintmax_t size = fs::file_size(file()); size-- > 0;) {
    fs::resize_file(file(), size);
    EXPECT_EQ(cache.load("key"), std::nullopt) << size;
  }
}

TEST_F(StoredEntry, IsAMissWhenAnyByteIsDamaged) {
  for (uintmax_t position = 0; position < fs::file_size(file()); ++position) {
    cache.store("key", blob);
    std::fstream(file()).seekp(static_cast<std::streamoff>(position)).put('#');
    EXPECT_EQ(cache.load("key"), std::nullopt) << position;
  }
}

TEST_F(StoredEntry, IsStillReadFromAReadOnlyFolder) {
  constexpr uid_t kNobody = 65534;
  constexpr auto kReadOnly = static_cast<fs::perms>(0555);
  for (const fs::path& path : {file(), folder, folder.parent_path(), root.path()}) {
    fs::permissions(path, kReadOnly);
  }
  const pid_t child = fork();
  if (child == 0) {
    // Root may write anywhere.
    if (getuid() == 0 && setuid(kNobody) != 0) _exit(2);
    cache.store("key", "another");
    _exit(cache.load("key") == blob ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  for (const fs::path& path : {folder, folder.parent_path(), root.path()}) {
    fs::permissions(path, fs::perms::owner_all);
  }
}

TEST_F(StoredEntry, AFolderThatCannotBeMadeOnlyLosesTheEntry) {
  const DiskCache below_a_file(file() / "folder");
  below_a_file.store("key", blob);
  EXPECT_EQ(below_a_file.load("key"), std::nullopt);
}

TEST_F(StoredEntry, GoesFirstIfItWasUsedLongestAgo) {
  const std::string large(1000, 'x');
  const DiskCache small(folder, 2500);
  std::ofstream(folder / "notes.bin") << large << large << large;
  small.store("used", large);
  small.store("unused", large);
  for (const auto& each : fs::directory_iterator(folder)) {
    fs::last_write_time(each, each.last_write_time() - std::chrono::hours(1));
  }
  EXPECT_EQ(small.load("used"), large);
  small.store("new", large);
  EXPECT_EQ(small.load("unused"), std::nullopt);
  EXPECT_EQ(small.load("used"), large);
  EXPECT_EQ(small.load("new"), large);
  EXPECT_TRUE(fs::exists(folder / "notes.bin"));
}

TEST_F(StoredEntry, IsWholeWhileTwoWritersRace) {
  const std::array blobs{std::string(100'000, 'a'), std::string(50'000, 'b')};
  const auto write_and_read = [&](const std::string& own) {
    for (int turn = 0; turn < 100; ++turn) {
      cache.store("key", own);
      EXPECT_EQ(std::ranges::count(blobs, cache.load("key").value_or("")), 1);
    }
  };
  const std::jthread other(write_and_read, blobs[0]);
  write_and_read(blobs[1]);
}

// A limit on file sizes kills a writer halfway, or with the signal ignored acts as a full disk.
TEST_F(StoredEntry, OutlivesAWriterThatIsKilledOrRunsOutOfRoom) {
  for (const auto handler : {SIG_DFL, SIG_IGN}) {
    const pid_t child = fork();
    if (child == 0) {
      const rlimit limit{1000, 1000};
      const rlimit no_core{0, 0};
      setrlimit(RLIMIT_FSIZE, &limit);
      setrlimit(RLIMIT_CORE, &no_core);
      close(STDERR_FILENO);
      std::signal(SIGXFSZ, handler);
      cache.store("key", std::string(100'000, 'x'));
      _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    EXPECT_EQ(status != 0, handler == SIG_DFL);
    EXPECT_EQ(cache.load("key"), blob);
  }
}

}  // namespace
}  // namespace torch_accel::core
