#pragma once

#include <string>
#include <utility>
#include <vector>

namespace skewline {

/// The name and the summary of everything that `optimize` can be told to skip.
std::vector<std::pair<std::string, std::string>> list_rules();

}  // namespace skewline
