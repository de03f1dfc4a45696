#pragma once

#include <cstdint>

#include "compiler/signature.h"

namespace skewline {

/// By default floats are signed and normal. Integers are 1, with a few 0, which is valid both as an index and
/// as a mask.
struct Spread {
  bool is_positive = false;
  /// A power of two, which multiplies the floats.
  int scale = 1;
  int least_integer = 0;
  int most_integer = 1;
};

/// Seeded inputs for every port that has no default. Throws if an input is no tensor, or its rank is not
/// declared.
Feed sample_inputs(const Signature& signature, const NamedSizes& sizes, uint64_t seed,
                   const Spread& spread = {});

}  // namespace skewline
