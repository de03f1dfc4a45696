#pragma once

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/vector/columns.h"

namespace skewline::cpu {

/// A dense tensor as lines along some neighbouring axes.
struct Lines {
  /// The axes are those from `first` to before `end`.
  Lines(const Sizes& sizes, size_t first, size_t end)
      : length(volume(sizes, first, end)),
        stride(volume(sizes, end)),
        count(volume(sizes, 0, first) * stride) {}

  /// The first element of a line, in a tensor whose lines have that length.
  int64_t start(int64_t line, int64_t of_length) const {
    return stride == 1 ? line * of_length : line / stride * of_length * stride + line % stride;
  }

  /// Whether vectors are better filled with one element of many lines. It does not depend on the outer axes,
  /// so neither do a line's results.
  bool suit_columns() const;
  /// Calls visit(columns, the number of their first line, where their results go), on all threads. `to` is
  /// null, or a tensor like `from`. Dense lines are transposed on the way in and out.
  void for_each_strip(const Frame& frame, const float* from, float* to,
                      FunctionRef<void(const Columns&, int64_t first_line, float* to)> visit) const;

  int64_t length;
  int64_t stride;
  int64_t count;
};

}  // namespace skewline::cpu
