#pragma once

#include "ir/module.h"

// ONNX defines some operators by a function of others.
namespace skewline {

bool has_definition(const Operator& op);

/// A model that does the work of the node, with all facts inferred. It has an input for each one that the
/// node is given, and an output for each result that is used. Throws if ONNX has no body for this use of the
/// operator.
Module definition_of(const Node& node);

}  // namespace skewline
