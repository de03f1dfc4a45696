#pragma once

#include "base/function_ref.h"
#include "ir/module.h"

namespace skewline {

/// Runs a rewrite such that each tensor that the model's annotations speak of keeps its name and its value,
/// and is still what its readers read. The module has its facts.
void keeping_annotated_tensors(Module& module, FunctionRef<void()> rewrite);

}  // namespace skewline
