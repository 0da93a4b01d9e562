#include "core/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace torch_accel::core {

uint64_t hash_bytes(const void* data, size_t bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return hash_bytes_avx2(data, bytes);
#endif
  return XXH3_64bits(data, bytes);
}

}  // namespace torch_accel::core
