// A seeded sample of what `make fuzz` explores.
#include "fuzz/parsers.h"

#include <gtest/gtest.h>

#include <random>

#include "policy/calibration.h"

namespace torch_accel::testing {
namespace {

constexpr int kSamples = 500;

class Parsers : public ::testing::Test {
 protected:
  std::string bytes(size_t count) {
    std::string text(count, '\0');
    for (char& byte : text) byte = static_cast<char>(random());
    return text;
  }

  std::string words() {
    constexpr std::array kWords{"pim", "TEXTURE", "opencl", "aten", "none", "on", "0",
                                "1",   "auto",    ",",      ",",    " ",    "-",  "\n"};
    std::string text;
    for (size_t left = random() % 6; left > 0; --left) {
      text += random() % 8 == 0 ? bytes(1) : kWords.at(random() % kWords.size());
    }
    return text;
  }

  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed)
};

TEST_F(Parsers, SettingsAreAcceptedOrExplained) {
  for (int i = 0; i < kSamples; ++i) EXPECT_NO_THROW(fuzz_settings(words())) << i;
}

TEST_F(Parsers, ACacheEntryIsWholeOrAMiss) {
  for (int i = 0; i < kSamples; ++i) EXPECT_NO_THROW(fuzz_cache_entry(bytes(i % 90))) << i;
}

TEST_F(Parsers, ACalibrationIsPlausibleOrAMiss) {
  for (int i = 0; i < kSamples; ++i) {
    EXPECT_NO_THROW(fuzz_calibration(bytes(sizeof(policy::Calibration) - i % 2))) << i;
  }
}

}  // namespace
}  // namespace torch_accel::testing
