#pragma once

#include <vector>

#include "schedule/loop_body.h"

namespace skewline {

/// Each operation's class, from its role and its neighbours' classes. Without `has_stages`, stages are
/// ignored, and all that is not overlapped is Compute. Throws if the classes do not settle.
std::vector<OpClass> classify(const LoopBody& body, bool has_stages);

}  // namespace skewline
