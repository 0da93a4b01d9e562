#include "core/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/cpu_features.h"

namespace torch_accel::core {

uint64_t hash_bytes(const void* data, size_t bytes) {
#ifdef __x86_64__
  static const bool has_avx2 = supported_isas().back() >= Isa::kAvx2;
  if (has_avx2) return hash_bytes_avx2(data, bytes);
#endif
  return XXH3_64bits(data, bytes);
}

}  // namespace torch_accel::core
