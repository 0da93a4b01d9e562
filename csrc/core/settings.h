#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace torch_accel::core {

enum class EngineKind : uint8_t { kPim, kTexture, kOpencl, kAten };
enum class Capture : uint8_t { kAuto, kFull, kOff };
enum class Placement : uint8_t { kAuto, kAlways };
enum class Storage : uint8_t { kAuto, kImage, kBuffer };
enum class KernelFamily : uint8_t { kAuto, kCpu, kGpu };
enum class Gemm : uint8_t { kAuto, kClblast, kOwn };
enum class Precision : uint8_t { kFp32, kFp16, kInt8, kInt4 };
enum class Weights : uint8_t { kAuto, kCompare, kTrusted };
enum class Copies : uint8_t { kAuto, kSeparate };
enum class Fallback : uint8_t { kAllow, kWarn, kError };
enum class Queue : uint8_t { kAuto, kInOrder, kOutOfOrder };
enum class LogLevel : uint8_t { kWarning, kInfo, kDebug };

// The number of a pim driver. The host's is 0, and the others are added as they are asked for.
using PimTarget = uint16_t;

constexpr size_t kEngineCount = static_cast<size_t>(EngineKind::kAten) + 1;
// The others take ops one by one.
constexpr bool runs_partitions(EngineKind engine) { return engine < EngineKind::kOpencl; }

constexpr bool is_integer(Precision precision) { return precision >= Precision::kInt8; }

std::string_view engine_name(EngineKind engine);
// Nothing for "auto". Throws std::invalid_argument for a name that is no engine's.
std::optional<EngineKind> parse_engine(std::string_view text);

// What may change while the process runs. Eight bytes, so that one atomic load reads it all and
// its bits can key a plan.
struct alignas(8) Settings {
  static constexpr uint8_t kAllEngines = (1 << (kEngineCount - 1)) - 1;

  uint8_t engines : 7 = kAllEngines;  // One bit per EngineKind; ATen is always on.
  bool cpu_tensors : 1 = false;
  Capture capture : 2 = Capture::kAuto;
  Placement placement : 2 = Placement::kAuto;
  Fallback fallback : 4 = Fallback::kAllow;
  Storage storage : 4 = Storage::kAuto;
  Queue queue : 4 = Queue::kAuto;
  KernelFamily kernels : 4 = KernelFamily::kAuto;
  Gemm gemm : 4 = Gemm::kAuto;
  Precision precision : 4 = Precision::kFp32;
  Copies copies : 4 = Copies::kAuto;
  Weights weights : 4 = Weights::kAuto;
  LogLevel log : 4 = LogLevel::kWarning;
  PimTarget pim = 0;

  bool operator==(const Settings&) const = default;
  [[nodiscard]] bool enabled(EngineKind engine) const {
    return ((engines >> static_cast<int>(engine)) & 1) != 0;
  }
  [[nodiscard]] bool simulates() const { return pim != 0; }
};

// Inline, because every eager layer of a script asks, and pays for each line of code that it
// touches.
inline std::atomic<Settings> current_settings{Settings{}};
inline Settings settings() { return current_settings.load(std::memory_order_relaxed); }
void set_settings(Settings value);

// `base` with the option `name` set from `text`. A bad value throws std::invalid_argument, whose
// message calls the option `label` and lists the valid values.
Settings with_option(Settings base, std::string_view name, std::string_view text,
                     std::string_view label);
std::vector<std::string_view> option_names();
// Each option's name, and the text that sets it so.
std::vector<std::pair<std::string_view, std::string>> option_values(const Settings& settings);
Settings settings_from_environment();

// How the option `pim` knows the targets beside the host.
struct PimTargetNames {
  // Nothing if the text names none. It may also throw, to say what is wrong with a file.
  std::optional<PimTarget> (*find)(const std::string& text) = nullptr;
  std::string (*name_of)(PimTarget target) = nullptr;
};
void set_pim_target_names(PimTargetNames names);

constexpr int kMaxDevices = 16;

// One selector per accel device: an OpenCL index, part of a name, or "" for the best device.
// Empty for "none".
std::vector<std::string> parse_device_selectors(std::string_view text);
// TORCH_ACCEL_DEVICE, read once.
const std::vector<std::string>& device_selectors();

// The variable's value, or "" if it is unset.
std::string environment(const std::string& variable);

}  // namespace torch_accel::core
