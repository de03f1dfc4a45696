// Prepares the factors of a paired product.
//
// A pair adds a row's element to a column's, which loses whichever is much the smaller. So rows and columns
// are scaled to one size by powers of two, and only *even* ones are paired. Many of their elements are near
// that size, and the products within their own pairs are not much larger than those of random numbers.
#pragma once

#include <cstdint>

namespace skewline::cpu {

/// Terms go in sixes: a pair that is added, a pair that is subtracted, and two single ones. With both signs,
/// the correction of a row that is all positive stays small.
inline constexpr int kPairPeriod = 6;
/// The terms after the last whole turn are all single.
inline constexpr int kPairedTurn = 2 * kPairPeriod;

/// What scaling learns of the columns. Each array has one float for each, and is padded as the panels are.
template <class Float>
struct ColumnFacts {
  /// A column's weights are those in its panel times this.
  Float* scales;
  /// The sum of the products within its pairs. It is NaN in all columns of a panel that has an uneven one.
  Float* corrections;
};

/// Scales one panel in place, and writes the facts of its columns.
void scale_panel(float* panel, int64_t depth, ColumnFacts<float> facts);

/// A scaled row follows a cache line that ends with its scale and its correction. That is NaN if it is
/// uneven.
inline constexpr int64_t kRowHeader = 16;
inline constexpr int64_t kRowScale = -2;
inline constexpr int64_t kRowCorrection = -1;

/// With the header.
int64_t scaled_row_floats(int64_t depth);
void scale_rows(const float* rows, int64_t stride, int64_t count, int64_t depth, float* scaled);

}  // namespace skewline::cpu
