#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// Loops over one row of floats. Outputs may be their inputs.
namespace skewline::cpu {

enum class Combine : uint8_t { Sum, Max, Min };

/// NaN wins.
float reduce_row(Combine combine, const float* row, size_t count);

/// The same for each of some dense rows, times `scale`.
void reduce_rows(Combine combine, const float* block, size_t rows, size_t count, float scale, float* out);
/// For each of some dense rows, the place of its first NaN, or else of the first largest of sign * element.
void place_largest_in_rows(const float* block, size_t rows, size_t count, float sign, int64_t* places);

/// Combines `row_count` rows, at least one, element by element, and multiplies by `scale`.
void combine_rows(Combine combine, const float* const* rows, size_t row_count, size_t count, float scale,
                  float* out);

/// Multiplies each of some dense rows by `factors`, element by element.
void scale_columns(const float* block, size_t rows, size_t count, const float* factors, float* out);

/// Multiplies each of them by a factor of its own.
void scale_each_row(const float* block, size_t rows, size_t count, const float* factors, float* out);

struct Tap {
  int64_t source;
  double weight = 1;
};
/// The weighted sum of the rows that the taps name. `out` is none of them.
void blend_rows(const float* rows, size_t count, std::span<const Tap> taps, float* out);

void softmax_row(const float* row, size_t count, float* out);
/// The two halves of a softmax over dense rows: e^(x - the row's largest) in place, and a division by the
/// sums.
void exponentiate_rows(float* block, size_t rows, size_t count, float* sums);
void divide_rows(float* block, size_t rows, size_t count, size_t stride, const float* sums);
void log_softmax_row(const float* row, size_t count, float* out);

/// The sum of the squares of each element's distance from `mean`.
float squared_distance(const float* row, size_t count, float mean);

/// For each column of dense rows: how far its mean is from its first element, and its `squared_distance` from
/// that mean. The rows are read once.
void column_moments(const float* block, size_t rows, size_t count, float* means, float* squares);

struct RowNorm {
  const float* scale;
  /// May be null.
  const float* bias;
  float epsilon;
  /// LayerNormalization does, and RMSNormalization does not.
  bool subtracts_mean;
};
void normalize_row(const RowNorm& norm, const float* row, size_t count, float* out);

}  // namespace skewline::cpu
