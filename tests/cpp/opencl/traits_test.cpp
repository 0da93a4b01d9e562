#include "opencl/traits.h"

#include <gtest/gtest.h>

namespace torch_accel::opencl {
namespace {

TEST(Traits, AnAdrenosModelComesFromItsVersion) {
  const auto adreno = [](const std::string& model) {
    return gpu_traits("QUALCOMM", "QUALCOMM Adreno(TM)", "OpenCL 2.0 Adreno(TM) " + model);
  };
  EXPECT_EQ(adreno("540").launches_per_flush, 16);
  EXPECT_EQ(adreno("740").launches_per_flush, 0);
  EXPECT_TRUE(adreno("740").prefers_images);
}

TEST(Traits, MesaHasOtherNames) {
  EXPECT_EQ(gpu_traits("Qualcomm", "FD618", "OpenCL 3.0 ").launches_per_flush, 16);
  EXPECT_EQ(gpu_traits("Qualcomm", "FD740", "OpenCL 3.0 ").launches_per_flush, 0);
  EXPECT_EQ(gpu_traits("Qualcomm", "FD740", "OpenCL 3.0 ").wave, 64);
}

TEST(Traits, SomeOldGpusGetNoProfilingQueue) {
  EXPECT_FALSE(gpu_traits("ARM", "Mali-T628", "OpenCL 1.2").can_profile);
  EXPECT_FALSE(gpu_traits("QUALCOMM", "", "OpenCL 1.2 Adreno(TM) 330").can_profile);
  EXPECT_TRUE(gpu_traits("ARM", "Mali-G78", "OpenCL 3.0").can_profile);
}

TEST(Traits, OtherGpusKeepWeightsInBuffers) {
  const Traits mali = gpu_traits("ARM", "Mali-G78 r1p1", "OpenCL 3.0");
  EXPECT_EQ(mali.launches_per_flush, 24);
  EXPECT_TRUE(mali.prefers_images && !mali.prefers_weights_in_images);
  EXPECT_FALSE(gpu_traits("Advanced Micro Devices, Inc.", "gfx1100", "OpenCL 2.0").prefers_images);
}

TEST(Faults, AreThoseOfTheDriverOrOfItsDevice) {
  EXPECT_TRUE(faults_of("rusticl", "FD740").finishes_early);
  EXPECT_EQ(faults_of("rusticl", "FD740").most_loop_turns, Faults::kNoLimit);
  EXPECT_EQ(faults_of("rusticl", "llvmpipe (LLVM 15.0.6, 256 bits)").most_loop_turns, 65535);
  EXPECT_FALSE(faults_of("NVIDIA CUDA", "NVIDIA H100").finishes_early);
}

TEST(Traits, AGroupShrinksToItsKernelsLimit) {
  EXPECT_EQ(group_within({8, 4, 2}, 64), (Triple{8, 4, 2}));
  EXPECT_EQ(group_within({8, 4, 2}, 20), (Triple{2, 4, 2}));
  EXPECT_EQ(group_within({8, 4, 2}, 1), (Triple{1, 1, 1}));
}

}  // namespace
}  // namespace torch_accel::opencl
