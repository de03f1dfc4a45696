#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace skewline {

/// The nodes of one instance of a function.
using Instance = std::vector<Node*>;

/// The end of the module path that all the nodes share, less its numbers, such as "encoder.layer". Where they
/// share none, the first few operators.
std::string name_function(std::span<const Instance> instances);

/// What the nodes' names start with, before a slash: "/encoder/layer.3". May be empty.
std::string common_scope(const Instance& instance);

}  // namespace skewline
