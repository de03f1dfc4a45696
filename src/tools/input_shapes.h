#pragma once

#include <map>
#include <string>

#include "ir/graph.h"

namespace skewline {

/// Fixes the shapes of inputs, and every size of another input that shares a name with one of theirs.
/// Throws an OptionError if a shape contradicts the model. Run it before inference.
void fix_input_shapes(Graph& graph, const std::map<std::string, Sizes>& shapes);

/// Declares the sizes of outputs that inference has found to be constant.
void refine_output_shapes(Graph& graph);

}  // namespace skewline
