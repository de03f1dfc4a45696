#pragma once

#include "quantize/layers.h"
#include "quantize/ranges.h"

// A few channels of a transformer's activations are far larger than the rest. They coarsen the activation's
// grid, and magnify the rounding of the weights that they meet. Dividing such a channel by a factor, and
// multiplying its weights by the same, changes nothing in floats and shares the harm out. SmoothQuant (Xiao
// et al.) and AWQ (Lin et al.) do so.
namespace skewline::quantizer {

/// The divisor of each channel of the input that these products share, or none if it would gain little.
std::vector<float> choose_divisors(std::span<const Layer* const> layers, const ChannelRanges& input);

/// Has the producer of `value` divide its result, by changing its constants. Returns whether it can.
bool fold_divisors(Value* value, std::span<const float> divisors);

}  // namespace skewline::quantizer
