#pragma once

#include "ir/module.h"

// Local functions have no types, and gradient rules need them.
namespace skewline::train {

/// Null unless the node calls a local function. Adding a function moves the result, but not its body.
const Function* find_callee(const Module& module, const Operator& op);

/// Adds a function, under another name if its own is taken, and returns the operator that calls it.
Operator add_callee(Module& module, Function function);

/// Whether every function means the same in each call, so that `specialize_calls` can serve.
bool has_only_plain_functions(const Module& module);

/// Infers facts through calls. Calls whose arguments have the same facts share a function, whose values then
/// have facts too.
void specialize_calls(Module& module);

void drop_uncalled_functions(Module& module);

}  // namespace skewline::train
