#pragma once

#include "ir/graph.h"

namespace skewline::ort {

/// Repairs a node of an operator that ONNX Runtime defines and ONNX does not, and leaves others alone.
/// Throws a ModelError where the library would be wrong and there is no repair.
void repair_contributed(Node& node, int opset);

}  // namespace skewline::ort
