#pragma once

#include "rewrite/rule.h"

// Other ways to write the same work, for devices that lack an operator. None is simpler than another, and
// they lead in circles, so the driver must not be given them. On finite numbers, results change only by
// rounding.
namespace skewline {

/// Each says what one node equals. Rules of one name are the directions of one equivalence.
RuleSet equivalent_forms();

/// Each says which one node several equal.
RuleSet recognitions();

}  // namespace skewline
