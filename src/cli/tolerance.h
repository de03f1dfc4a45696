#pragma once

#include <cmath>
#include <optional>

#include "cli/command.h"

namespace skewline::cli {

/// The flag that `verify` and `optimize` share.
class ToleranceFlag {
 public:
  Argument argument() {
    return {"--tolerance", &share_, "The share by which floats may differ (default: 1e-4 in float32)", "T"};
  }
  std::optional<double> value() const { return std::isnan(share_) ? std::nullopt : std::optional(share_); }

 private:
  double share_ = NAN;
};

}  // namespace skewline::cli
