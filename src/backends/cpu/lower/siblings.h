#pragma once

#include "rewrite/rule.h"

namespace skewline::cpu {

/// Products of one value with constant weights, as for queries, keys and values, become one kernel. Each
/// keeps its own packed weights and its own result, so nothing is copied. It must come after the epilogues
/// are fused.
Rule sibling_products_rule();

}  // namespace skewline::cpu
