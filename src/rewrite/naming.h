#pragma once

#include <span>

#include "ir/graph.h"

namespace skewline {

/// Names those of the `fresh` nodes that have no name after the nodes that have `gone` for them, of which the
/// first is the rewrite's root. People write part files by name, so a Conv that takes in a BatchNormalization
/// is still called as the Conv was.
void inherit_names(std::span<Node* const> fresh, std::span<const Node* const> gone);

}  // namespace skewline
