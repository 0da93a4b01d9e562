#include "core/write_watch.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <deque>
#include <fstream>

#include "core/version.h"
#include "support/sandbox.h"

namespace torch_accel::core {
namespace {

constexpr size_t kBytes = size_t{1} << 20U;
constexpr size_t kEdge = 100;

class WatchedBytes : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!page_tracking_problem().empty()) GTEST_SKIP() << page_tracking_problem();
    map(MAP_PRIVATE | MAP_ANONYMOUS);
    std::ranges::fill(all, std::byte{1});
  }
  void TearDown() override { munmap(all.data(), kBytes); }

  void map(int flags, int file = -1) {
    munmap(all.data(), all.size());
    all = {static_cast<std::byte*>(mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, flags, file, 0)),
           kBytes};
    // They start and end within a page.
    bytes = all.subspan(kEdge, kBytes - 2 * kEdge);
  }

  void map_a_file() {
    std::ofstream(path) << std::string(kBytes, 'a');
    const int file = open(path.c_str(), O_RDONLY);
    map(MAP_PRIVATE, file);
    close(file);
  }

  static bool is_clean(WriteWatch& any) { return any.is_clean(next_version()); }
  bool is_clean() { return is_clean(watch); }

  testing::TemporaryFolder folder;
  std::filesystem::path path = folder.path() / "weights with spaces";
  std::span<std::byte> all;
  std::span<std::byte> bytes;
  WriteWatch watch;
};

TEST_F(WatchedBytes, ShowAWriteAnywhere) {
  for (const size_t place : {size_t{0}, kBytes / 2, bytes.size() - 1}) {
    WriteWatch fresh;
    ASSERT_TRUE(fresh.start(bytes));
    EXPECT_TRUE(is_clean(fresh));
    bytes[place] = std::byte{2};
    EXPECT_FALSE(is_clean(fresh)) << place;
  }
}

TEST_F(WatchedBytes, IgnoreTheirNeighboursOnTheSamePages) {
  ASSERT_TRUE(watch.start(bytes));
  all.front() = all.back() = std::byte{2};
  EXPECT_TRUE(is_clean());
}

TEST_F(WatchedBytes, ShowAWriteByTheKernel) {
  ASSERT_TRUE(watch.start(bytes));
  const int zeros = open("/dev/zero", O_RDONLY);
  ASSERT_EQ(read(zeros, &bytes[kBytes / 2], 1), 1);
  close(zeros);
  EXPECT_FALSE(is_clean());
}

TEST_F(WatchedBytes, ShowAWriteToEachWhoWatchesThem) {
  WriteWatch other;
  ASSERT_TRUE(watch.start(bytes));
  ASSERT_TRUE(other.start(bytes.first(kBytes / 2)));
  EXPECT_TRUE(is_clean());
  bytes[kBytes / 4] = std::byte{2};
  ASSERT_TRUE(other.start(bytes.first(kBytes / 2)));
  EXPECT_FALSE(is_clean());
  ASSERT_TRUE(watch.start(bytes));
  EXPECT_TRUE(is_clean() && is_clean(other));
}

TEST_F(WatchedBytes, AreToldApartWhenTheyShareAScan) {
  constexpr size_t kParts = 8;
  std::deque<WriteWatch> watches(kParts);
  const auto part = [&](size_t i) { return all.subspan(i * kBytes / kParts, kBytes / kParts / 2); };
  for (size_t i = 0; i < kParts; ++i) ASSERT_TRUE(watches[i].start(part(i)));
  for (size_t written = 0; written < kParts; ++written) {
    part(written)[5000] = std::byte{2};
    const int64_t moment = next_version();
    for (size_t i = 0; i < kParts; ++i) EXPECT_EQ(watches[i].is_clean(moment), i > written);
  }
}

TEST_F(WatchedBytes, AreLeftAloneWhileTheyKeepBeingWritten) {
  int starts = 0;
  for (int step = 0; step < 200; ++step) {
    starts += static_cast<int>(watch.start(bytes));
    bytes[kBytes / 2] = static_cast<std::byte>(step);
    EXPECT_FALSE(is_clean());
  }
  EXPECT_GE(starts, 3);
  EXPECT_LE(starts, 10);
}

TEST_F(WatchedBytes, NeedANewProofInAForkedChild) {
  ASSERT_TRUE(watch.start(bytes));
  EXPECT_TRUE(testing::holds_in_a_child([&] {
    const bool starts_again = !is_clean() && watch.start(bytes) && is_clean();
    bytes[kBytes / 2] = std::byte{2};
    return starts_again && !is_clean();
  }));
  EXPECT_TRUE(is_clean());
}

TEST_F(WatchedBytes, HaveNoProofInSharedMemory) {
  map(MAP_SHARED | MAP_ANONYMOUS);
  std::ranges::fill(all, std::byte{1});
  EXPECT_TRUE(is_shared_memory(all.data()));
  EXPECT_FALSE(watch.start(bytes));
}

TEST_F(WatchedBytes, ShowAWriteToTheirFile) {
  map_a_file();
  EXPECT_FALSE(is_shared_memory(all.data()));
  struct statfs system{};
  ASSERT_EQ(statfs(path.c_str(), &system), 0);
  if (system.f_type == TMPFS_MAGIC) GTEST_SKIP() << "the temporary folder is in memory";
  ASSERT_TRUE(watch.start(bytes));
  EXPECT_EQ(bytes[kBytes / 2], std::byte{'a'});
  EXPECT_TRUE(is_clean());
  std::fstream(path).seekp(kEdge + kBytes / 2) << 'b';
  EXPECT_EQ(bytes[kBytes / 2], std::byte{'b'});
  EXPECT_FALSE(is_clean());
}

TEST_F(WatchedBytes, HaveNoProofWhileTheirFileIsOpenForWriting) {
  map_a_file();
  const int file = open(path.c_str(), O_RDWR);
  void* writer = mmap(nullptr, kBytes, PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  EXPECT_FALSE(watch.start(bytes));
  munmap(writer, kBytes);
}

TEST_F(WatchedBytes, LeaveALockOnTheirFile) {
  map_a_file();
  const int file = open(path.c_str(), O_RDONLY);
  struct flock lock{};
  lock.l_type = F_RDLCK;
  ASSERT_EQ(fcntl(file, F_SETLK, &lock), 0);
  watch.start(bytes);
  lock.l_type = F_WRLCK;
  ASSERT_EQ(fcntl(file, F_OFD_GETLK, &lock), 0);
  EXPECT_EQ(lock.l_type, F_RDLCK);
  close(file);
}

TEST_F(WatchedBytes, ShowThatAnEditOfTheirFileWasDiscarded) {
  for (const size_t edited : {kBytes / 2, kBytes}) {
    map_a_file();
    std::ranges::fill(all.first(edited), std::byte{'a'});
    bytes[kBytes / 4] = std::byte{'b'};
    WriteWatch fresh;
    if (!fresh.start(bytes)) GTEST_SKIP() << "the temporary folder is in memory";
    EXPECT_TRUE(is_clean(fresh));
    madvise(all.data(), kBytes, MADV_DONTNEED);
    EXPECT_FALSE(is_clean(fresh)) << edited;
  }
}

TEST_F(WatchedBytes, HaveNoProofWhileADiskMayBeWritingThem) {
  std::ofstream(path) << 'a';
  const int file = open(path.c_str(), O_RDONLY | O_DIRECT);
  if (file < 0) GTEST_SKIP() << "the temporary folder has no direct reads";
  EXPECT_FALSE(watch.start(bytes));
  close(file);
  EXPECT_TRUE(watch.start(bytes));
}

}  // namespace
}  // namespace torch_accel::core
