#include "fuzz/parsers.h"

#include <cmath>
#include <fstream>

#include "core/disk_cache.h"
#include "policy/calibration.h"
#include "support/sandbox.h"

namespace torch_accel::testing {
namespace {

void require(bool holds, const char* promise) {
  if (!holds) throw std::runtime_error(promise);
}

template <typename Parse>
void accepts_or_names_the_choices(const Parse& parse) {
  try {
    parse();
  } catch (const std::invalid_argument& error) {
    require(std::string_view(error.what()).find("the valid values are") != std::string_view::npos,
            "an error lists the valid values");
  }
}

}  // namespace

void fuzz_settings(const std::string& text) {
  for (const std::string_view name : core::option_names()) {
    accepts_or_names_the_choices([&] {
      const core::Settings parsed = core::with_option(core::Settings(), name, text, name);
      core::Settings again;
      for (const auto& [option, value] : core::option_values(parsed)) {
        again = core::with_option(again, option, value, option);
      }
      require(again == parsed, "printed settings parse to themselves");
    });
  }
  accepts_or_names_the_choices(
      [&] { core::with_option(core::Settings(), text, "1", "an option"); });
  accepts_or_names_the_choices([&] { core::parse_engine(text); });
  accepts_or_names_the_choices([&] {
    require(core::parse_device_selectors(text).size() <= core::kMaxDevices, "devices are limited");
  });
}

void fuzz_cache_entry(const std::string& text) {
  static const TemporaryFolder folder;
  const core::DiskCache cache(folder.path());
  cache.store("key", text);
  require(cache.load("key") == text, "any blob comes back");

  // The text as a patch on a whole entry, and then as the entry.
  const std::filesystem::path file = std::filesystem::directory_iterator(folder.path())->path();
  const std::streamoff offset = text.empty() ? 0 : static_cast<unsigned char>(text[0]);
  std::fstream(file, std::ios::in | std::ios::out | std::ios::binary).seekp(offset) << text;
  require(cache.load("key").value_or(text) == text, "a damaged entry is a miss");
  std::ofstream(file, std::ios::binary) << text;
  if (const auto blob = cache.load("key")) require(text.ends_with(*blob), "a blob is the file's");
}

void fuzz_calibration(const std::string& text) {
  if (const auto parsed = policy::parse_calibration(text)) {
    for (const double rate : parsed->rates.per_unit.amounts) {
      require(std::isfinite(rate) && rate >= 0, "rates are times");
    }
    require(parsed->time.time_since_epoch().count() >= 0, "a date can be printed");
  }
}

}  // namespace torch_accel::testing

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const std::string text(data, size);
  torch_accel::testing::fuzz_settings(text);
  torch_accel::testing::fuzz_cache_entry(text);
  torch_accel::testing::fuzz_calibration(text);
  return 0;
}
