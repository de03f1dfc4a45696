#include "base/table.h"

#include <algorithm>

#include "base/unicode.h"

namespace skewline {

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    is_right_aligned_.push_back(heading.ends_with('>'));
    if (heading.ends_with('>')) heading.pop_back();
  }
  add(std::move(headings));
}

std::string Table::to_string() const {
  std::vector<std::vector<std::string>> rows = rows_;
  std::vector<size_t> widths(is_right_aligned_.size());
  for (auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      row[column] = printable(row[column]);
      widths[column] = std::max(widths[column], letter_count(row[column]));
    }
  }
  std::string result;
  for (const auto& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - letter_count(row[column]), ' ');
      line += (is_right_aligned_[column] ? padding + row[column] : row[column] + padding) + "  ";
    }
    result += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return result;
}

}  // namespace skewline
