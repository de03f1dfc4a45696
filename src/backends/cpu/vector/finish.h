#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace skewline::cpu {

/// What a product or a convolution does to each result while it is still in a register:
/// clamp(result + bias[column] + residual, low, high).
struct Finish {
  const float* bias = nullptr;
  /// Laid out like the result.
  const float* residual = nullptr;
  float low = -INFINITY;
  float high = INFINITY;

  /// For a sum that is no longer in a register. `offset` is that of its pixel or row.
  float of(float sum, int64_t offset, int64_t column) const {
    if (bias) sum += bias[column];
    if (residual) sum += residual[offset + column];
    return std::min(std::max(sum, low), high);
  }
};

}  // namespace skewline::cpu
