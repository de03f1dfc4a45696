#pragma once

#include "ir/graph.h"

namespace skewline {

/// Whether two constants have the same type, shape and bits. A weight never stands for a constant that is
/// none, which training would then change.
bool can_merge(const Value& a, const Value& b);

/// Makes such constants one, in each graph. Returns how many went.
/// Run it after the rules: a weight that two layers share can no longer take in the scale of either.
int64_t merge_equal_constants(Graph& graph);

}  // namespace skewline
