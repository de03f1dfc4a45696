#pragma once

#include "rewrite/rule.h"

namespace skewline::cpu {

/// The product of one-hot rows and a table, which is how JAX and TensorFlow may spell an embedding, becomes a
/// Gather.
RuleSet one_hot_rules();

}  // namespace skewline::cpu
