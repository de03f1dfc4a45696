#pragma once

#include <cstddef>
#include <cstdint>

namespace skewline::cpu {

/// One of the unsigned codes of 2, 4 or 8 bits that bytes hold, low bits first.
inline int packed_code(const std::byte* bytes, int64_t bits, int64_t index) {
  return (std::to_integer<int>(bytes[index * bits / 8]) >> (index * bits % 8)) & ((1 << bits) - 1);
}

}  // namespace skewline::cpu
