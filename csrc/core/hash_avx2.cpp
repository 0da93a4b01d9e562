#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/hash.h"

namespace torch_accel::core {

uint64_t hash_bytes_avx2(const void* data, size_t bytes) { return XXH3_64bits(data, bytes); }

}  // namespace torch_accel::core
