#pragma once

#include "rewrite/rule.h"

namespace skewline::cpu {

/// Makes a `kJoinedAttention` of attention in plain operators, where its keys and values continue inputs and
/// are outputs. Unlike the pages of a language model, that keeps the mask, and so needs nobody to vouch for
/// it.
RuleSet cache_rules();

}  // namespace skewline::cpu
