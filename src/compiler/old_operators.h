#pragma once

#include "ir/module.h"

namespace skewline {

/// Gives nodes from before the opsets that are understood here a form that is, where one means the same. The
/// others stay opaque. The module must have its facts, and no functions.
void update_old_operators(Module& module);

}  // namespace skewline
