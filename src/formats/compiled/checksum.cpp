// This file alone is built for AVX2, so it must use nothing that another file could share.
#include "formats/compiled/checksum.h"

#define XXH_INLINE_ALL
#define XXH_PREFETCH_DIST 2048
#include <xxhash.h>

namespace skewline::compiled {

uint64_t checksum_with_avx2(const void* bytes, size_t size) { return XXH3_64bits(bytes, size); }

}  // namespace skewline::compiled
