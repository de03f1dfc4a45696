#pragma once

#include "quantize/weights/moments.h"

namespace skewline::quantizer {

/// A weight in few bits.
struct Rounded {
  /// With a scale for each channel: int8 of [channels, depth], and no zero points. In blocks: all three as
  /// MatMulNBits takes them.
  Tensor codes{};
  Tensor scales{};
  Tensor zeros{};
  /// What the rounding takes from the mean of each channel of the result.
  std::vector<float> lost_means{};

  /// Estimates of powers, summed over the channels: of the result, of the noise that rounding adds to it, and
  /// of what a noise of 1 in the input would add.
  double signal = 0;
  double noise = 0;
  double gain = 0;
};

struct RoundingOptions {
  int bits;
  /// Those of the input's channels, by which the weights are multiplied; or none.
  std::span<const float> divisors{};
  /// May be null.
  const Moments* moments = nullptr;
  /// For each channel, or empty.
  std::span<const float> least_scales{};
};

/// Throws a ModelError if a weight is not finite.
Rounded round_weight(const Layer& layer, const RoundingOptions& options);

}  // namespace skewline::quantizer
