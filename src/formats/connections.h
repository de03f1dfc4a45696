#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/atomic_file.h"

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

/// Adds STEM.conn.ini and STEM.conn.json in `folder`, where STEM is that of the source's file.
void draft_connections(const Connections& connections, const std::filesystem::path& folder, FileBatch& batch);

}  // namespace skewline
