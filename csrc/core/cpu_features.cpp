#include "core/cpu_features.h"

#include <array>
#include <fstream>

namespace torch_accel::core {

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas{Isa::kPortable};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("f16c")) {
    isas.push_back(Isa::kAvx2);
    if (__builtin_cpu_supports("avx512f")) isas.push_back(Isa::kAvx512);
  }
#endif
#ifdef __aarch64__
  isas.push_back(Isa::kNeon);
#endif
  return isas;
}

std::string_view isa_name(Isa isa) {
  constexpr std::array<std::string_view, 4> kNames{"portable", "avx2", "avx512", "neon"};
  return kNames.at(static_cast<size_t>(isa));
}

const std::string& cpu_identity() {
  static const auto* identity = [] {
    std::ifstream facts("/proc/cpuinfo");
    std::string line;
    while (std::getline(facts, line)) {
      if (line.starts_with("model name") || line.starts_with("CPU part")) break;
    }
    return new std::string(line.append("\n").append(isa_name(supported_isas().back())));
  }();
  return *identity;
}

}  // namespace torch_accel::core
