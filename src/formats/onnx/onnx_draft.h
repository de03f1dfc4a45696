#pragma once

#include <map>
#include <optional>
#include <set>

#include "formats/model_sources.h"
#include "ir/module.h"

namespace skewline {

/// Tells which models in a folder use which data files, so that writing one of them damages no other.
class DataOwners {
 public:
  DataOwners(const std::filesystem::path& folder, const SourceFiles& source);

  /// The data files that go when `model` does: those that we named after it, and that it alone uses.
  std::vector<std::filesystem::path> owned_by(const std::filesystem::path& model);

  /// MODEL.data, or else MODEL.1.data and so on: the first that is free, or among `replaceable`.
  std::filesystem::path choose_name(const std::filesystem::path& model,
                                    const std::vector<std::filesystem::path>& replaceable,
                                    const std::filesystem::path& excluded = {});

 private:
  bool serves_another(const std::filesystem::path& data, const std::filesystem::path& model);

  std::filesystem::path folder_;
  const SourceFiles& source_;
  /// The models by their data. The folder is read on first use.
  std::optional<std::map<std::filesystem::path, std::set<std::filesystem::path>>> users_;
};

/// An ONNX file and its data, on their way to replacing what is at `path`. After each step of that, the file
/// there is a whole model, and needs no hidden file.
class OnnxDraft {
 public:
  /// Writes the weights, one at a time. The module must last until `finish`.
  OnnxDraft(const Module& module, const std::filesystem::path& path, const SourceFiles& source);

  /// Names the data file, and writes the rest. The folder must be locked from here on.
  void finish(DataOwners& owners);
  void commit();

 private:
  AtomicFile& open_model(std::optional<AtomicFile>& file) const;
  void open_data();
  void write_model(std::optional<AtomicFile>& file, const std::filesystem::path& data) const;

  const Module& module_;
  std::filesystem::path path_;
  Access access_;
  bool replaces_source_;
  std::optional<AtomicFile> model_;
  std::optional<AtomicFile> data_;
  std::vector<size_t> offsets_;
  std::filesystem::path data_path_;
  /// Two files cannot be replaced at once. In between stands a model that knows the new data by another name.
  std::optional<AtomicFile> interim_model_;
  std::filesystem::path interim_data_path_;
  std::vector<std::filesystem::path> obsolete_;
};

/// Atomic, and holds one weight in memory at a time. Weights go to PATH.data if the model came with external
/// data, or is too large for protobuf; or to PATH.1.data, if that name is another model's.
void write_onnx(const Module& module, const std::filesystem::path& path, const SourceFiles& source);

}  // namespace skewline
