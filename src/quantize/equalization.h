#pragma once

#include "quantize/activations.h"
#include "quantize/ranges.h"

// All channels of an activation share one grid, on which the quiet ones get few steps. Between convolutions,
// each can be amplified for nothing: the layer before scales its weights up, and those after scale theirs
// down.
namespace skewline::quantizer {

/// Values that sums and pools join, so that their channels must be scaled alike. Only quantized layers make
/// and read them besides.
using ChannelClass = std::vector<Value*>;

std::vector<ChannelClass> find_channel_classes(const std::vector<HeldValue>& held,
                                               const std::vector<Layer>& layers);

/// The divisor of each channel, from the ranges of the values of a class. It is at most 1, and takes no
/// channel past the loudest. There are none if too little has been seen.
std::vector<float> equalize(std::span<const ChannelRanges* const> ranges);

}  // namespace skewline::quantizer
