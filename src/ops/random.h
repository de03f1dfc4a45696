#pragma once

#include <cstdint>

namespace skewline {

/// Number `index` of the random sequence of `key`, by SplitMix64. There is no state to keep or to restore.
inline uint64_t random_bits(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

}  // namespace skewline
