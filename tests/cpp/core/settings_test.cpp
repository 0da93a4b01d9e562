#include "core/settings.h"

#include <gtest/gtest.h>

#include <bit>

namespace torch_accel::core {
namespace {

Settings with(std::string_view name, std::string_view text) {
  return with_option(Settings{}, name, text, "THE_LABEL");
}

TEST(Settings, UnsetEnablesAllEnginesForAccelTensorsOnly) {
  const Settings unset = with("enable", " ");
  EXPECT_FALSE(unset.cpu_tensors);
  EXPECT_TRUE(unset.enabled(EngineKind::kPim) && unset.enabled(EngineKind::kTexture));
}

TEST(Settings, SwitchesHaveSeveralSpellings) {
  for (const char* on : {"1", "TRUE", " on ", "Yes"}) EXPECT_TRUE(with("enable", on).cpu_tensors);
  for (const char* off : {"0", "false", "OFF", "no\t"}) EXPECT_EQ(with("enable", off).engines, 0);
}

TEST(Settings, AListEnablesOnlyItsEngines) {
  const Settings listed = with("enable", "PIM , opencl");
  EXPECT_TRUE(listed.cpu_tensors);
  EXPECT_TRUE(listed.enabled(EngineKind::kPim) && listed.enabled(EngineKind::kOpencl));
  EXPECT_FALSE(listed.enabled(EngineKind::kTexture));
}

TEST(Settings, AnEmptyValueRestoresTheDefault) {
  for (const std::string_view name : option_names()) {
    EXPECT_EQ(std::bit_cast<int64_t>(with(name, "")), std::bit_cast<int64_t>(Settings{})) << name;
  }
}

TEST(Settings, ABadValueNamesTheVariableTheValueAndTheValidOnes) {
  try {
    with("storage", "Disk");
    FAIL() << "the value was accepted";
  } catch (const std::invalid_argument& error) {
    EXPECT_STREQ(error.what(),
                 "torch_accel: THE_LABEL is 'Disk', but the valid values are: auto, image, buffer");
  }
}

TEST(Settings, MalformedListsAreRejected) {
  for (const char* text : {"pim,", ",", "pim,1", "aten", "pim texture", "2"}) {
    EXPECT_THROW(with("enable", text), std::invalid_argument) << text;
  }
}

TEST(DeviceSelectors, OnePerDevice) {
  using Selectors = std::vector<std::string>;
  EXPECT_EQ(parse_device_selectors(""), Selectors{""});
  EXPECT_EQ(parse_device_selectors(" None "), Selectors{});
  EXPECT_EQ(parse_device_selectors("1, Adreno"), (Selectors{"1", "adreno"}));
}

TEST(DeviceSelectors, MalformedListsAreRejected) {
  for (const char* text : {"0,,1", "0,none", "-1", "0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0"}) {
    EXPECT_THROW(parse_device_selectors(text), std::invalid_argument) << text;
  }
}

}  // namespace
}  // namespace torch_accel::core
