#pragma once

#include "rewrite/rule.h"

// Results that lie a stride apart in a ConvTranspose are made by the same taps. So it is one plain
// convolution, with channels for each such phase, whose results are then interleaved.
namespace skewline::cpu {

/// Whether all phases have equally many taps. Taps of zero would turn an infinity into NaN.
bool has_equal_phases(const Node& node);

Replacement convolve_phases(Node& node, Builder& b);

}  // namespace skewline::cpu
