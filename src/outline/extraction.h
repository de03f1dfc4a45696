#pragma once

#include <span>
#include <vector>

#include "ir/module.h"
#include "outline/function_names.h"

namespace skewline {

/// Fills the body of `function` from isomorphic instances, and puts a call in the place of each. Returns the
/// calls. Small constants that are equal in all instances move into the body, and other operands become
/// arguments. It returns every result that some instance needs.
std::vector<Node*> extract_function(std::span<const Instance> instances, const Operator& call,
                                    Function& function);

}  // namespace skewline
