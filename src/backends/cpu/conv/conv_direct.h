#pragma once

#include "backends/cpu/conv/conv_form.h"
#include "backends/cpu/conv/window.h"
#include "backends/cpu/matmul/packed_matrix.h"

namespace skewline::cpu {

/// The product reads the windows of a row's pixels where they lie. Only a piece of a row that reaches into
/// the padding is copied first, and then once for each row of the window rather than for each tap.
struct DirectConv {
  DirectConv(const ConvForm& form, const Shapes& shapes)
      : window(*form.conv, shapes),
        epilogue(form.epilogue, form.conv->output(), form.bias(), shapes),
        source(shapes.slot(form.data())),
        result(shapes.slot(form.result)),
        groups(form.groups()) {}

  void operator()(const Frame& frame) const;

  /// The block's rows are pixels of one `row` of the result. It uses the worker's scratch memory.
  void convolve(const Frame& frame, int64_t row, PackedMatrix::Block block, int worker) const;

  Window window;
  Epilogue epilogue;
  Slot source;
  Slot result;
  /// With several, each has whole panels of the weights.
  int64_t groups;
};

}  // namespace skewline::cpu
