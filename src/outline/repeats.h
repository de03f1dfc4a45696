#pragma once

#include <vector>

#include "outline/sequence.h"

namespace skewline {

/// Takes matches greedily, the most valuable window first, and returns them in that order. Windows of two
/// matches are apart or nested, and an inner match lies at the same offsets in every window of an outer one.
std::vector<Repeat> find_repeats(const Sequence& sequence, Preference preference);

}  // namespace skewline
