#pragma once

#include <map>
#include <string>

#include "ir/module.h"

namespace skewline {

/// Fixes the shapes of inputs, and every size of another input that shares a name with one of theirs.
/// Throws an OptionError if a shape contradicts the model. Run it before inference.
void fix_input_shapes(Graph& graph, const std::map<std::string, Sizes>& shapes);

/// Throws an OptionError if the fixed shapes leave a node in a branch or a body that cannot run. Runtimes
/// refuse such a model as a whole, even if no request would reach that node.
void refuse_broken_branches(const Module& module);

/// Declares the sizes of outputs that inference has found to be constant.
void refine_output_shapes(Graph& graph);

}  // namespace skewline
