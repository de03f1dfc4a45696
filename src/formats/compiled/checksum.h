#pragma once

#include <cstddef>
#include <cstdint>

namespace skewline::compiled {

/// XXH3, for processors with AVX2. The shared library's uses SSE2, and takes half as long again on mapped
/// weights.
uint64_t checksum_with_avx2(const void* bytes, size_t size);

}  // namespace skewline::compiled
