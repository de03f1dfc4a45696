#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/vector/finish.h"

namespace skewline::cpu {

/// A register tile has the columns of one panel, and on every target a number of rows that divides this.
inline constexpr int64_t kTileRows = 12;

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

/// Sets subnormal weights to zero, unless all the others are tiny too. Training leaves such weights in dead
/// channels, where they add nothing that float32 can hold beside the rest, and slow Intel's cores eightyfold.
void flush_dead_weights(float* weights, int64_t count);

/// Writes the `columns` of a matrix of `rows` as the rows of `to`. Strides count elements, and `from` need
/// not be aligned.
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
  /// Where given, a row of `a` is not dense, but lies in runs of one length that start at these offsets. That
  /// is how a convolution reads its windows in place.
  std::span<const int64_t> runs{};
  /// Each panel reads `a` so many floats further on than the one before, as the groups of a convolution do.
  int64_t a_step = 0;
  /// Where given, the panels are this deep, and only the start of each is used.
  int64_t panel_depth = 0;
  /// Where given, each column of `b` is that of the panels times its scale. They are padded as the panels
  /// are.
  const float* column_scales = nullptr;
};
void gemm(const Gemm& job);

}  // namespace skewline::cpu
