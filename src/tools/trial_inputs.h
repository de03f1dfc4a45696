#pragma once

#include <vector>

#include "compiler/signature.h"
#include "ir/module.h"

namespace skewline {

struct Trial {
  Feed feed;
  /// Large inputs show where two models part, but magnify their rounding by about this much.
  double slack = 1;
};

/// Seeded inputs on which two models of one interface, without functions, are likely to differ if they can.
/// The first model may refuse some of them.
std::vector<Trial> trials_for(const Module& a, const Module& b);

}  // namespace skewline
