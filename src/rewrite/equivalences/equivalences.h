#pragma once

#include "rewrite/rule.h"

// Other ways to write the same work, for devices that lack an operator. None is simpler than another, and
// they lead in circles, so the driver must not be given them. On finite numbers, results change only by
// rounding.
namespace skewline {

/// Each says what one node equals. Rules of one name are the directions of one equivalence.
RuleSet equivalent_forms();

/// The same, and those that take much more arithmetic than the node did.
RuleSet forms_of_last_resort();

/// Each says which one node several equal.
RuleSet recognitions();

}  // namespace skewline
