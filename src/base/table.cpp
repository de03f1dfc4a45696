#include "base/table.h"

#include <algorithm>

#include "base/fail.h"

namespace skewline {

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    is_right_aligned_.push_back(heading.ends_with('>'));
    if (heading.ends_with('>')) heading.pop_back();
  }
  add(std::move(headings));
}

std::string Table::to_string() const {
  std::vector<size_t> widths(is_right_aligned_.size());
  for (const auto& row : rows_) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string result;
  for (const auto& row : rows_) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      line += is_right_aligned_[column] ? text("{:>{}}  ", row[column], widths[column])
                                        : text("{:<{}}  ", row[column], widths[column]);
    }
    result += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return result;
}

}  // namespace skewline
