#pragma once

#include <algorithm>

#include "base/text.h"
#include "skewline/session.h"

namespace skewline {

inline BackendChoice backend_named(std::string_view name) {
  const std::string lowered = lower_case(name);
  if (lowered == "auto") return BackendChoice::Auto;
  if (lowered == "native") return BackendChoice::Native;
  if (lowered == "ort") return BackendChoice::Ort;
  fail<OptionError>("the backend must be auto, native or ort, not '{}'", name);
}

/// 0 for an empty text.
inline int64_t parse_budget(std::string_view size, std::string_view what) {
  constexpr double kMoreThanAnyMachine = 1e18;
  return size.empty() ? 0
                      : static_cast<int64_t>(std::clamp(parse_bytes(size, what), 1.0, kMoreThanAnyMachine));
}

}  // namespace skewline
