#pragma once

#include <deque>

#include "formats/connections.h"
#include "formats/onnx/onnx_draft.h"

namespace skewline {

/// The files of a split, on their way to replacing an earlier split of a model of that name.
class PartsDraft {
 public:
  /// Makes the folder.
  PartsDraft(const std::filesystem::path& folder, SourceFiles source);

  void add(const std::string& file, Module part);
  void add(const std::string& file, std::string_view encoded);

  /// Nothing is replaced until all is written. While the parts are replaced, the .conn.json file says so and
  /// cannot be run. Parts that only the earlier split had are removed.
  void commit(const Connections& connections);

 private:
  std::filesystem::path folder_;
  SourceFiles source_;
  std::deque<Module> modules_;
  std::deque<OnnxDraft> onnx_parts_;
  std::deque<AtomicFile> other_parts_;
};

}  // namespace skewline
