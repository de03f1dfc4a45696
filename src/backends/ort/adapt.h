#pragma once

#include "ir/module.h"

namespace skewline::ort {

/// Rewrites a part so that ONNX Runtime loads it. Every input and output gets a
/// new name.
void adapt_to_onnx_runtime(Module& part, int newest_opset);

}  // namespace skewline::ort
