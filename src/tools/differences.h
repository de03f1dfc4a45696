#pragma once

#include <optional>
#include <string>

#include "skewline/tensor.h"

namespace skewline {

struct Tolerance {
  /// Of an element's size, or of that of its typical neighbours. Without one, each type has its own.
  std::optional<double> share{};
  /// Multiplies the share.
  double slack = 1;
};

/// A sentence that says how `b` differs from `a` by more than rounding explains, or nothing.
std::string how_they_differ(const Datum& a, const Datum& b, const Tolerance& tolerance);

/// Whether it has an element, other than NaN and infinity, in which two models could be seen to differ.
bool is_telling(const Datum& datum);

}  // namespace skewline
