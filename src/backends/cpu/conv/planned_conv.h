#pragma once

#include "backends/cpu/conv/conv_form.h"
#include "backends/cpu/conv/window.h"
#include "backends/cpu/elementwise/epilogue.h"

namespace skewline::cpu {

/// What each algorithm of a dense convolution knows once the shapes are known.
struct PlannedConv {
  PlannedConv(const ConvForm& form, const Shapes& shapes)
      : window(*form.conv, shapes),
        epilogue(form.epilogue, form.conv->output(), form.bias(), shapes),
        source(shapes.slot(form.data())),
        result(shapes.slot(form.result)) {}

  Window window;
  Epilogue epilogue;
  Slot source;
  Slot result;
};

}  // namespace skewline::cpu
