#pragma once

#include <optional>
#include <string>

#include "base/text.h"

namespace skewline {

/// A sum, some of whose terms may be unknown. No guess at those is ever shown.
struct Tally {
  double known = 0;
  bool has_unknown = false;

  void add(double term, bool is_guess) {
    known += is_guess ? 0 : term;
    has_unknown = has_unknown || is_guess;
  }

  /// What is known of it, unless that is nothing.
  std::optional<double> at_least() const {
    return has_unknown && known == 0 ? std::nullopt : std::optional(known);
  }

  /// "1.5 MiB", "1.5 MiB + unknown" or "unknown".
  std::string as_bytes() const { return shown(show_bytes(known), known > 0); }
  std::string as_gigaflops() const { return shown(text("{:.3f}", known / 1e9), known >= 0.0005e9); }

 private:
  std::string shown(const std::string& figure, bool is_visible) const {
    return !has_unknown ? figure : is_visible ? figure + " + unknown" : "unknown";
  }
};

}  // namespace skewline
