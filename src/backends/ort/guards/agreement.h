#pragma once

#include "ir/graph.h"

namespace skewline::ort {

/// Whether ONNX Runtime's CPU kernel is known to give what ours gives, but for rounding, on all inputs that
/// the node can get: NaN, infinity, empty tensors and extreme integers too.
bool agrees_with_our_kernel(const Node& node);

/// Whether a convolution or a pool pads by its attribute `pads` alone, and drops windows that do not fit.
bool has_plain_window(const Node& node);

}  // namespace skewline::ort
