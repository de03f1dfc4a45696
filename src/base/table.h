#pragma once

#include <string>
#include <vector>

namespace skewline {

/// Columns of text, aligned for a terminal.
class Table {
 public:
  /// A heading that ends in '>' marks a column that is aligned to the right.
  explicit Table(std::vector<std::string> headings);

  void add(std::vector<std::string> row) { rows_.push_back(std::move(row)); }
  std::string to_string() const;

 private:
  std::vector<bool> is_right_aligned_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace skewline
