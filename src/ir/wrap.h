#pragma once

#include "ir/dim.h"

namespace skewline {

/// What an int32 keeps of a number.
inline Dim wrapped_to_int32(const Dim& number) {
  if (number.at_least(INT32_MIN) && Dim(INT32_MAX).at_least(number)) return number;
  constexpr int64_t kPeriod = int64_t{1} << 32;
  return number - Dim::floor_divide(number + kPeriod / 2, kPeriod) * kPeriod;
}

}  // namespace skewline
