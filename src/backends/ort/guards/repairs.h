#pragma once

#include "ir/module.h"

namespace skewline::ort {

/// Says nodes for which we have no kernel, and which ONNX Runtime gets wrong, in a way that it gets right.
/// Throws a ModelError where there is no such way.
void repair_nodes(Module& part);

}  // namespace skewline::ort
