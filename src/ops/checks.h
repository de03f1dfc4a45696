#pragma once

#include <string_view>

namespace skewline {

/// Passes a list of int64 on, and fails the request with the attribute `complaint` unless all from the one at
/// `first` are positive and fit int32. It stands before a node that another backend would crash on otherwise.
inline constexpr std::string_view kPositiveSizes = "skewline.PositiveSizes";

}  // namespace skewline
