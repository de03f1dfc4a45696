#pragma once

#include "ops/windows.h"

namespace skewline {

/// The second half of a ConvTranspose, whose attributes it has. Its data is channels-last, and lists at each
/// place the channels of every tap. Each is added to the place of the result that its tap reaches.
inline constexpr std::string_view kOverlapAdd = "skewline.OverlapAdd";

/// The first half of a DeformConv, whose attributes it has. It takes channels-last data, the offsets and
/// perhaps the mask, and lists at each place of the result the taps of every channel.
inline constexpr std::string_view kDeformedWindows = "skewline.DeformedWindows";

/// How a Col2Im spreads its blocks, whose number is the `input` of each axis. Empty if that is not known.
std::vector<WindowAxis> block_axes(const OpView& col2im);

}  // namespace skewline
