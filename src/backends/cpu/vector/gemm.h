#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/vector/finish.h"

namespace skewline::cpu {

/// A register tile has this many rows, and the columns of one panel.
inline constexpr int64_t kTileRows = 6;

/// The right factor of a product is packed into panels of this many columns, each stored row by row. The last
/// is padded with zeros.
int64_t panel_width();

/// A matrix of floats anywhere in memory, which need not be aligned. Strides count elements.
struct MatrixView {
  const std::byte* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
};

/// Fills rows * round_up(columns, panel_width()) floats.
void pack_panels(const MatrixView& matrix, float* panels);

/// Writes the `columns` of a matrix of `rows` as the rows of `to`. Strides count elements.
void transpose_matrix(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                      int64_t to_stride);

/// c = finish(a * b), on the calling thread.
struct Gemm {
  const float* a;
  int64_t a_stride;
  const float* panels;
  float* c;
  int64_t c_stride;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Finish finish{};
  /// The panels that follow in memory are likely to be this thread's next, and are fetched meanwhile.
  bool has_more_panels = false;
};
void gemm(const Gemm& job);

}  // namespace skewline::cpu
