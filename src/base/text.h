#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"

namespace skewline {

template <class Range, class Show = std::identity>
std::string join(const Range& items, Show show = {}, std::string_view separator = ", ") {
  std::string joined;
  bool first = true;
  for (const auto& item : items) {
    if (!first) joined += separator;
    joined += text("{}", std::invoke(show, item));
    first = false;
  }
  return joined;
}

inline std::string in_quotes(std::string_view name) { return text("'{}'", name); }

/// "1 node", "2 nodes".
inline std::string counted(int64_t count, std::string_view noun) {
  return text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string lower_case(std::string_view word);

std::string_view trimmed(std::string_view words);

/// The pieces between separators, without the spaces around them.
std::vector<std::string> split_list(std::string_view list, char separator);

/// Throws an OptionError about `what` unless all of `digits` is an integer.
int64_t parse_integer(std::string_view digits, std::string_view what);

/// "1500000", "200MiB" or "1.5 GB". Throws an OptionError about `what`.
double parse_bytes(std::string_view size, std::string_view what);

/// "batch=1, seq=128".
template <class Map>
std::string show_sizes(const Map& sizes) {
  return join(sizes, [](const auto& entry) { return text("{}={}", entry.first, entry.second); });
}

/// "1.5 MiB".
std::string show_bytes(double bytes);

/// "; did you mean 'x'?" if a candidate is close to `word`, or nothing.
std::string suggest(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace skewline
