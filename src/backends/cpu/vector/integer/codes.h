#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "backends/cpu/vector/finish.h"
#include "backends/cpu/vector/map.h"

// Loops that make or read codes of uint8. A number becomes a code as in QuantizeLinear: it is rounded to the
// nearest integer, or on a tie to the even one, and the zero point is added after that.
namespace skewline::cpu {

/// The code of zero, and those that results are clamped to.
struct CodeRange {
  int32_t zero = 0;
  int32_t least = 0;
  int32_t most = UINT8_MAX;

  bool operator==(const CodeRange&) const = default;
};

/// The code of first * factors[0] + second * factors[1], where each is a code less its zero point.
struct CodeSum {
  std::array<float, 2> factors;
  std::array<int32_t, 2> zeros;
  CodeRange range;
};

/// Rows of sums that are kStripColumns apart, and what makes reals of them: sum * factor + offset. The
/// vectors have kStripColumns elements, whatever `columns` is.
struct SumStrip {
  const int32_t* sums;
  int64_t rows;
  int64_t columns;
  const float* factors;
  const float* offsets;
  /// Between the rows of the result, in elements.
  int64_t stride;
};

/// The `bias` of `finish` is added after the offsets.
void store_reals(const SumStrip& strip, const Finish& finish, float* out);
void store_codes(const SumStrip& strip, const CodeRange& range, uint8_t* out);
/// Makes those codes, and then their `sum` with `addend`, which is laid out like the result.
void store_added_codes(const SumStrip& strip, const CodeRange& range, const CodeSum& sum,
                       const uint8_t* addend, uint8_t* out);

/// sums[row][column] -= row_sums[row] * zeros[column], over whole rows of a strip.
void subtract_weight_zeros(int32_t* sums, std::span<const int32_t> row_sums, const int32_t* zeros);

void add_codes(const uint8_t* first, const uint8_t* second, size_t count, const CodeSum& sum, uint8_t* out);
void quantize(const float* reals, size_t count, float scale, int32_t zero, uint8_t* out);

/// The least and the greatest of 0 and the numbers, without those that are NaN.
std::array<float, 2> range_with_zero(const float* reals, size_t count);

/// "Quantize" and "Dequantize", whose parameters are the scale and the zero point, and "FlipSign".
MapFunction find_code_map(std::string_view name);

/// The sum of each of `count` runs of codes.
void sum_runs(const uint8_t* codes, int64_t count, int64_t length, int32_t* sums);

/// These combine `count` codes from `offset` on in each of the pixels. There is at least one pixel.
void greatest_codes(std::span<const uint8_t* const> pixels, int64_t count, uint8_t* out);
void sum_codes(std::span<const uint8_t* const> pixels, int64_t offset, int64_t count, int32_t zero,
               int32_t* sums);

/// Makes a quad of each channel's codes in four rows of an image.
struct QuadLine {
  struct Row {
    const uint8_t* codes;
    /// Between its pixels. 0 repeats one.
    int64_t step;
  };
  std::array<Row, 4> rows;
  int64_t pixels;
  /// At most kStripColumns.
  int64_t channels;
  /// Its pixels are kStripColumns quads apart.
  uint32_t* quads;
};
void interleave_rows(const QuadLine& line);

}  // namespace skewline::cpu
