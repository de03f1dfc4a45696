#pragma once

#include "ir/module.h"

namespace skewline {

/// Gives every node of ONNX's own domain the form that has its meaning in `opset`. Throws a ModelError that
/// names the first node for which no such form is known. The module must have no functions and have its
/// facts, which it keeps.
void convert_opset(Module& module, int opset);

}  // namespace skewline
