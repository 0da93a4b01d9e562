#include "core/cpu_features.h"

#include <array>

namespace torch_accel::core {

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas{Isa::kPortable};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    isas.push_back(Isa::kAvx2);
    if (__builtin_cpu_supports("avx512f")) isas.push_back(Isa::kAvx512);
  }
#endif
  return isas;
}

std::string_view isa_name(Isa isa) {
  constexpr std::array<std::string_view, 3> kNames{"portable", "avx2", "avx512"};
  return kNames.at(static_cast<size_t>(isa));
}

}  // namespace torch_accel::core
