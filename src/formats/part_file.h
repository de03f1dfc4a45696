#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace skewline {

/// Samsung ONE's `.part` file, which says which backend runs which nodes.
struct PartFile {
  struct Rule {
    std::string pattern;
    /// An index into `backends`.
    int backend;
    int line;
  };

  std::vector<std::string> backends;
  int default_backend = 0;
  /// Whether the patterns are the names of nodes, rather than of operators.
  bool is_by_name = false;
  /// Those of the section that `comply` chose, in the file's order.
  std::vector<Rule> rules;
  std::vector<std::string> warnings;
};

/// `backends`, a list with commas, and `default_backend` override the file unless they are empty.
PartFile parse_part_file(std::string_view content, const std::string& backends,
                         const std::string& default_backend);
/// The same, with the file named in any error.
PartFile read_part_file(const std::filesystem::path& path, const std::string& backends,
                        const std::string& default_backend);

/// Throws unless the name is fit to be part of a file's name.
void check_backend_name(const std::string& name);

}  // namespace skewline
