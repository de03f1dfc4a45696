#include "base/text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>
#include <numeric>

namespace skewline {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string lower_case(std::string_view word) {
  std::string lowered(word);
  for (char& letter : lowered) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lowered;
}

std::string_view trimmed(std::string_view words) {
  constexpr std::string_view kSpaces = " \t\r\n";
  words.remove_prefix(std::min(words.find_first_not_of(kSpaces), words.size()));
  return words.substr(0, words.find_last_not_of(kSpaces) + 1);
}

std::vector<std::string> split_list(std::string_view list, char separator) {
  std::vector<std::string> pieces;
  for (size_t start = 0; start <= list.size();) {
    const size_t end = std::min(list.find(separator, start), list.size());
    pieces.emplace_back(trimmed(list.substr(start, end - start)));
    start = end + 1;
  }
  return pieces;
}

int64_t parse_integer(std::string_view digits, std::string_view what) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc{} || end != digits.end()) {
    fail<OptionError>("{}: '{}' is not a whole number", what, digits);
  }
  return number;
}

double parse_bytes(std::string_view size, std::string_view what) {
  static const std::map<std::string, double> kUnits{
      {"", 1},      {"b", 1},        {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},
      {"tb", 1e12}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  size = trimmed(size);
  double number = 0;
  const auto [end, error] = std::from_chars(size.begin(), size.end(), number);
  const auto unit = kUnits.find(lower_case(trimmed({end, size.end()})));
  if (error != std::errc{} || unit == kUnits.end() || !(number > 0) || !std::isfinite(number * unit->second))
    fail<OptionError>("{}: '{}' is not a size such as 1500000, 200MiB or 2GB", what, size);
  return std::floor(number * unit->second);
}

std::string show_bytes(double bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return text("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits[unit]);
}

std::string suggest(std::string_view word, const std::vector<std::string>& candidates) {
  const std::string wanted = lower_case(word.substr(0, 200));
  const std::string* nearest = nullptr;
  size_t least = wanted.size() / 3 + 2;
  for (const std::string& candidate : candidates) {
    if (candidate.size() >= wanted.size() + least || wanted.size() >= candidate.size() + least) continue;
    const size_t distance = edit_distance(wanted, lower_case(candidate));
    if (distance < std::min(least, wanted.size())) {
      least = distance;
      nearest = &candidate;
    }
  }
  return nearest ? text("; did you mean '{}'?", *nearest) : "";
}

}  // namespace skewline
