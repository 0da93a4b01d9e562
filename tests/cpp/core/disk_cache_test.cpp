#include "core/disk_cache.h"

#include <gtest/gtest.h>

#include <fstream>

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

TEST_F(StoredEntry, AFolderThatCannotBeMadeOnlyLosesTheEntry) {
  const DiskCache below_a_file(file() / "folder");
  below_a_file.store("key", blob);
  EXPECT_EQ(below_a_file.load("key"), std::nullopt);
}

}  // namespace
}  // namespace torch_accel::core
