#pragma once

#include "rewrite/rule.h"

namespace skewline::cpu {

/// A Concat that starts with all the pieces of an earlier one reads that one's result instead. The earlier
/// then lives in the later, so a densely connected block writes each feature once.
RuleSet concat_rules();

}  // namespace skewline::cpu
