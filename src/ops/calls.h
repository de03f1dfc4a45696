#pragma once

#include "ir/module.h"

namespace skewline {

/// Throws if a function calls itself, if calls nest past the limit, or if a call does not fit its function.
void check_calls(const Module& module);

/// Replaces every call of a local function, at any depth, by the body with its attributes filled in. The
/// module then has no functions. Run it before `check_and_infer`, or run that again.
void inline_functions(Module& module);

}  // namespace skewline
