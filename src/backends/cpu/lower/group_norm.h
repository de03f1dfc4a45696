#pragma once

#include "rewrite/rule.h"

namespace skewline::cpu {

/// An InstanceNormalization between two Reshapes, which is how PyTorch exports a GroupNormalization, becomes
/// that again.
RuleSet group_norm_rules();

}  // namespace skewline::cpu
