#pragma once

#include <cstddef>
#include <string_view>

// The internal operators that every spelling of 8-bit arithmetic is brought to. Their activations are *codes*
// of uint8, which stand for (code - zero) * scale. Where such a *grid* is constant it is in attributes, whose
// names start with `x_` for the first operand, `b_` for the second and `y_` for the result.
namespace skewline {

/// QuantizeLinear and DequantizeLinear on one grid. Unlike those, they are elementwise.
inline constexpr std::string_view kQuantize = "skewline.Quantize";
inline constexpr std::string_view kDequantize = "skewline.Dequantize";
/// Turns int8 into uint8 by adding 128, or uint8 into int8 by taking it away.
inline constexpr std::string_view kFlipSign = "skewline.FlipSign";

/// MatMul, and a channels-last Conv, of codes with weights of int8 or uint8. With the attribute `transposed`,
/// the matrix has a row for each column of the result.
///
///     sum = (data - data zero) times (weights - weight zero) + integer bias
///     real = sum * data scale * weight scale + bias
///
/// The result is the sum if there is no weight scale, and else the real number, or its code if there is a
/// grid.
inline constexpr std::string_view kQuantizedMatMul = "skewline.QuantizedMatMul";
inline constexpr std::string_view kQuantizedConv = "skewline.QuantizedConv";

/// The inputs of those two. All after the weights may be omitted. Those of the data have one element, and the
/// others one, or one for each column.
struct ProductSlot {
  static constexpr size_t kData = 0;
  static constexpr size_t kWeights = 1;
  static constexpr size_t kDataZero = 2;
  static constexpr size_t kWeightZero = 3;
  static constexpr size_t kDataScale = 4;
  static constexpr size_t kWeightScale = 5;
  static constexpr size_t kIntegerBias = 6;
  static constexpr size_t kBias = 7;
  static constexpr size_t kCount = 8;
};

/// The sum of two tensors of codes that have one shape, as codes.
inline constexpr std::string_view kQuantizedAdd = "skewline.QuantizedAdd";

/// Channels-last pools of codes. The maximum keeps its grid. The average gives real numbers, or codes if
/// the result has a grid. The mean of all pixels gives real numbers.
inline constexpr std::string_view kQuantizedMaxPool = "skewline.QuantizedMaxPool";
inline constexpr std::string_view kQuantizedAveragePool = "skewline.QuantizedAveragePool";
inline constexpr std::string_view kQuantizedMean = "skewline.QuantizedMean";

}  // namespace skewline
