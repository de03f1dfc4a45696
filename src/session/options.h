#pragma once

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

}  // namespace skewline
