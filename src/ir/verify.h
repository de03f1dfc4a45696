#pragma once

#include "ir/module.h"

namespace skewline {

/// Throws unless the IR's invariants hold: use lists agree with inputs, every operand is in scope and is
/// made before it is read, and ordering constraints point forwards. A failure is a bug in a pass.
void verify_structure(const Graph& graph);
void verify_structure(const Module& module);

}  // namespace skewline
