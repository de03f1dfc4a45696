#pragma once

#include <cstdint>

#include "compiler/signature.h"

namespace skewline {

/// Seeded inputs for every port that has no default. Floats are signed and all differ. Integers are 1, with a
/// few 0, which is valid both as an index and as a mask. Throws if an input is no tensor, or its rank is not
/// declared.
Feed sample_inputs(const Signature& signature, const NamedSizes& sizes, uint64_t seed);

}  // namespace skewline
