#pragma once

#include "backends/cpu/conv/planned_conv.h"
#include "backends/cpu/matmul/packed_matrix.h"

namespace skewline::cpu {

/// The product reads the windows of a row's pixels where they lie. Only a piece of a row that reaches into
/// the padding is copied first, and then once for each row of the window rather than for each tap.
struct DirectConv : PlannedConv {
  DirectConv(const ConvForm& form, const Shapes& shapes) : PlannedConv(form, shapes), groups(form.groups()) {}

  void operator()(const Frame& frame) const;

  /// The block's rows are pixels of one `row` of the result. It uses the worker's scratch memory.
  void convolve(const Frame& frame, int64_t row, PackedMatrix::Block block, int worker) const;

  /// With several, each has whole panels of the weights.
  int64_t groups;
};

}  // namespace skewline::cpu
