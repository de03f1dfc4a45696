#pragma once

#include <cstdint>

#include "backends/cpu/vector/finish.h"

namespace skewline::cpu {

/// A run of pixels in one output row of a depthwise convolution, channels last, that all use the same taps.
struct DepthwiseRun {
  struct Tap {
    /// What the first pixel reads.
    const float* input;
    const float* weights;
  };

  const Tap* taps;
  int64_t tap_count;
  int64_t pixels;
  int64_t channels;
  /// From what one pixel reads to what the next does.
  int64_t input_step;
  float* out;
  Finish finish;
  /// The taps come in rows of this many, which are neighbours both as pixels and as weights.
  int64_t row_taps;
};
void depthwise(const DepthwiseRun& run);

}  // namespace skewline::cpu
