#pragma once

#include "ir/graph.h"

namespace skewline {

/// Makes constants of the same type, shape and bits one, in each graph. Returns how many went.
/// Run it after the rules: a weight that two layers share can no longer take in the scale of either.
int64_t merge_equal_constants(Graph& graph);

}  // namespace skewline
