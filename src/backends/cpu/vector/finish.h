#pragma once

#include <cmath>

namespace skewline::cpu {

/// What a product or a convolution does to each result while it is still in a register:
/// clamp(result + bias[column] + residual, low, high).
struct Finish {
  const float* bias = nullptr;
  /// Laid out like the result.
  const float* residual = nullptr;
  float low = -INFINITY;
  float high = INFINITY;
};

}  // namespace skewline::cpu
