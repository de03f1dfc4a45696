#pragma once

#include <string_view>
#include <vector>

#include "ops/op_info.h"

namespace skewline {

// Conv, MaxPool, AveragePool and GridSample on data whose channels are its last axis. Attributes and weights
// are as in ONNX. Each equals the standard operator between two Transposes.
inline constexpr std::string_view kChannelsLastConv = "skewline.ChannelsLastConv";
inline constexpr std::string_view kChannelsLastMaxPool = "skewline.ChannelsLastMaxPool";
inline constexpr std::string_view kChannelsLastAveragePool = "skewline.ChannelsLastAveragePool";
inline constexpr std::string_view kChannelsLastRoiAlign = "skewline.ChannelsLastRoiAlign";
inline constexpr std::string_view kChannelsLastGridSample = "skewline.ChannelsLastGridSample";

// The gradients of the first three. Each takes the operator's data and weights, and last the gradient of its
// result. The rules in train/ spell each in standard ONNX too.
inline constexpr std::string_view kConvDataGradient = "skewline.ConvDataGradient";
inline constexpr std::string_view kConvWeightGradient = "skewline.ConvWeightGradient";
inline constexpr std::string_view kMaxPoolGradient = "skewline.MaxPoolGradient";
inline constexpr std::string_view kAveragePoolGradient = "skewline.AveragePoolGradient";

/// How a convolution or a pool slides along one spatial axis.
struct WindowAxis {
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim input;
  Dim output;
  /// With `auto_pad` resolved. A ConvTranspose cuts these from its result, and grows by a negative one.
  Dim pad_before;
  Dim pad_after;

  int64_t span() const { return (kernel - 1) * dilation + 1; }
};

/// Empty if the rank of the data, or the size of the kernel, is not known. Throws on attributes that do not
/// fit.
std::vector<WindowAxis> window_axes(const OpView& op);

}  // namespace skewline
