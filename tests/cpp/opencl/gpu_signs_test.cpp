#include "opencl/gpu_signs.h"

#include <gtest/gtest.h>

#include <fstream>

#include "support/sandbox.h"

namespace torch_accel::opencl {
namespace {

bool has_signs(std::initializer_list<const char*> files, bool list_is_final = false) {
  const testing::TemporaryFolder root;
  for (const char* file : files) {
    std::filesystem::create_directories((root.path() / file).parent_path());
    std::ofstream(root.path() / file).put('\n');
  }
  return has_signs_of_a_gpu(root.path() / "dev", root.path() / "vendors", list_is_final);
}

TEST(GpuSigns, AreADeviceFileAndARuntimeThatCouldBeItsOwn) {
  EXPECT_TRUE(has_signs({"dev/dri/renderD128", "vendors/pocl.icd", "vendors/rusticl.icd"}));
  EXPECT_TRUE(has_signs({"dev/nvidiactl", "vendors/nvidia.icd"}));
  EXPECT_TRUE(has_signs({"dev/kgsl-3d0"}));
  EXPECT_FALSE(has_signs({"dev/dri/renderD128", "vendors/pocl.icd"}));
  EXPECT_FALSE(has_signs({"dev/dri/card0", "dev/null", "vendors/rusticl.icd"}));
  EXPECT_FALSE(has_signs({}));
}

TEST(GpuSigns, AVendorsDriverNeedsNoIcdFileUnlessTheUserHasMadeTheList) {
  EXPECT_TRUE(has_signs({"dev/nvidia0", "vendors/pocl.icd"}));
  EXPECT_FALSE(has_signs({"dev/nvidia0", "vendors/pocl.icd"}, true));
}

}  // namespace
}  // namespace torch_accel::opencl
