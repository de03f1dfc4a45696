#pragma once

#include <vector>

#include "rewrite/rule.h"

namespace skewline::cpu {

/// What our kernels run as one. Each set is applied until it settles before the next begins.
std::vector<RuleSet> fusion_rounds();

}  // namespace skewline::cpu
