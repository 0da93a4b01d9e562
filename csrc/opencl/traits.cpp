#include "opencl/traits.h"

#include <algorithm>
#include <cstdlib>

#include "core/arithmetic.h"
#include "core/text.h"

namespace torch_accel::opencl {
namespace {

// The first number from `word` on, or zero.
int64_t number_after(const std::string& text, const char* word) {
  const size_t digits = text.find_first_of("0123456789", text.find(word));
  return digits == std::string::npos ? 0 : std::strtol(&text[digits], nullptr, 10);
}

// Qualcomm's driver may have the model only in its version. Mesa's calls the device "FD630".
Traits adreno_traits(const std::string& name, const std::string& version) {
  const int64_t model = std::max(
      {number_after(version, "adreno"), number_after(name, "adreno"), number_after(name, "fd")});
  return {.prefers_images = true,
          .wave = 64,
          .launches_per_flush = model < 630 ? 16 : 0,
          .lanes_per_unit = 128,
          .can_profile = model / 100 != 3};
}

Traits desktop_traits(Triple work_group, int64_t wave, int64_t lanes_per_unit) {
  return {false, false, work_group, wave, 0, lanes_per_unit};
}

}  // namespace

Traits gpu_traits(const std::string& vendor, const std::string& name, const std::string& version) {
  const std::string text = core::lower(core::concat(vendor, " ", name, " ", version));
  const auto mentions = [&](const char* word) { return text.find(word) != std::string::npos; };
  if (mentions("adreno") || mentions("qualcomm")) {
    return adreno_traits(core::lower(name), core::lower(version));
  }
  if (mentions("mali")) return {true, false, {4, 4, 1}, 16, 24, 32, !mentions("mali-t6")};
  if (mentions("nvidia")) return desktop_traits({32, 1, 1}, 32, 128);
  if (mentions("intel")) return desktop_traits({16, 1, 1}, 16, 8);
  if (mentions("advanced micro") || mentions("amd")) return desktop_traits({8, 4, 2}, 64, 64);
  return {.prefers_images = true};
}

Faults faults_of(const std::string& platform, const std::string& name) {
  return {platform == "rusticl", name.starts_with("llvmpipe") ? 65535 : Faults::kNoLimit};
}

Triple group_within(Triple group, int64_t limit) {
  while (core::product(group) > std::max<int64_t>(limit, 1)) *std::ranges::max_element(group) /= 2;
  return group;
}

}  // namespace torch_accel::opencl
