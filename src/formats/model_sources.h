#pragma once

#include <filesystem>
#include <vector>

#include "base/atomic_file.h"
#include "skewline/session.h"

namespace skewline {

/// The files that a model is made of, which nothing that is made from it may damage or expose. All paths have
/// their links resolved.
struct SourceFiles {
  /// A model in memory has none.
  SourceFiles() = default;
  /// What cannot be read is left out, for the model's reader to report.
  explicit SourceFiles(const ModelSource& source);

  bool contains(const std::filesystem::path& path) const;

  /// The file that the user named.
  std::filesystem::path main;
  /// The parts that it lists, and all external data.
  std::vector<std::filesystem::path> others;
  Access access = Access::all;
};

/// With its links resolved, as far as it exists.
std::filesystem::path resolved(const std::filesystem::path& path);

/// The external data of an ONNX file, resolved. Nothing, if it is no such file.
std::vector<std::filesystem::path> data_files_of(const std::filesystem::path& model);

/// A model from a stranger must not get at the user's other files. This throws unless the file that `owner`
/// calls `name` lies in the owner's folder, or both are links into one store, as in Hugging Face's cache.
void require_beside(const std::filesystem::path& owner, const std::string& name);

}  // namespace skewline
