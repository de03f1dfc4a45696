#pragma once

#include <string_view>

namespace skewline {

/// A Cast from a type that has no arithmetic, such as float8 or int4, to float32, or to one from float64.
inline constexpr std::string_view kRecode = "skewline.Recode";

}  // namespace skewline
