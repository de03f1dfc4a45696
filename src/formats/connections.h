#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace skewline {

/// How the parts of a model connect, by the names of tensors: Samsung ONE's `.conn.json` and `.conn.ini`.
struct Connections {
  struct Model {
    std::string file;
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
  };

  Model source;
  /// In an order that can be run.
  std::vector<Model> parts;
};

bool is_connections_file(const std::filesystem::path& path);

/// Reads the JSON form.
Connections read_connections(const std::filesystem::path& path);

std::string connections_as_json(const Connections& connections);
std::string connections_as_ini(const Connections& connections);

/// What stands in a .conn.json file while these parts are replaced. No release reads it as a model.
std::string unfinished_connections(const std::set<std::string>& parts);

/// STEM.00001_BACKEND.EXTENSION, as ONE names the first part of `source`.
std::string part_name(const std::filesystem::path& source, size_t number, const std::string& backend);

/// The BACKEND in such a name. Empty for a name of another form.
std::string backend_of(const std::filesystem::path& part);

/// The files that a .conn.json file lists, finished or not, and that are named as parts of `source`.
std::set<std::string> parts_written_for(const std::filesystem::path& path,
                                        const std::filesystem::path& source);

}  // namespace skewline
