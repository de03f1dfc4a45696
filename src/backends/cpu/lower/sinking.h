#pragma once

#include "rewrite/rule.h"

namespace skewline::cpu {

/// Moves the Transpose after a convolution past the operators that only move elements, whose kernels take any
/// layout. So what lies between two convolutions stays channels-last.
RuleSet transpose_sinking_rules();

}  // namespace skewline::cpu
