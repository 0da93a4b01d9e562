#include "opencl/traits.h"

#include <algorithm>
#include <cstdlib>

#include "core/arithmetic.h"
#include "core/text.h"

namespace torch_accel::opencl {
namespace {

// The number after "adreno", or zero. The device's name may lack it.
int64_t adreno_model(const std::string& text) {
  const size_t digits = text.find_first_of("0123456789", text.find("adreno"));
  return digits == std::string::npos ? 0 : std::strtol(&text[digits], nullptr, 10);
}

}  // namespace

Traits gpu_traits(const std::string& vendor, const std::string& name, const std::string& version) {
  const std::string text = core::lower(core::concat(vendor, " ", name, " ", version));
  const auto mentions = [&](const char* word) { return text.find(word) != std::string::npos; };
  if (mentions("adreno")) {
    const int64_t model =
        std::max(adreno_model(core::lower(version)), adreno_model(core::lower(name)));
    return {.prefers_images = true, .wave = 64, .launches_per_flush = model < 630 ? 16 : 0};
  }
  if (mentions("mali")) return {true, false, {4, 4, 1}, 16, 24};
  if (mentions("nvidia")) return {false, false, {32, 1, 1}, 32};
  if (mentions("intel")) return {false, false, {16, 1, 1}, 16};
  if (mentions("advanced micro") || mentions("amd")) return {false, false, {8, 4, 2}, 64};
  return {.prefers_images = true};
}

Triple group_within(Triple group, int64_t limit) {
  while (core::product(group) > std::max<int64_t>(limit, 1)) *std::ranges::max_element(group) /= 2;
  return group;
}

}  // namespace torch_accel::opencl
