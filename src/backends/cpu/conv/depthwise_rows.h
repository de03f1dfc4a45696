#pragma once

#include "backends/cpu/conv/conv_form.h"
#include "backends/cpu/conv/window.h"
#include "backends/cpu/elementwise/epilogue.h"
#include "backends/cpu/vector/depthwise.h"

namespace skewline::cpu {

/// A depthwise convolution, one row of its result at a time.
struct DepthwiseRows {
  static void add_filters(KernelWeights& weights, const Tensor& filters);

  DepthwiseRows(const ConvForm& form, const Shapes& shapes)
      : window(*form.conv, shapes), epilogue(form.epilogue, form.conv->output(), form.bias(), shapes) {}

  int64_t input_row_floats() const { return window.width().input * window.input_channels; }
  int64_t output_row_floats() const { return window.width().output * window.input_channels; }

  /// `source` tells where an input row is. `taps` is room for all of the window's.
  void convolve(const Frame& frame, const PackedWeight& weights, int64_t row,
                FunctionRef<const float*(int64_t)> source, DepthwiseTap* taps, float* out) const;

  /// Convolves `count` images on all threads. `in` and `out` start at the image `first`.
  void convolve_images(const Frame& frame, const PackedWeight& weights, int64_t first, int64_t count,
                       const float* in, float* out) const;

  Window window;
  Epilogue epilogue;
};

}  // namespace skewline::cpu
