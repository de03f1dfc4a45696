#pragma once

#include <vector>

#include "base/mapped_file.h"
#include "ir/graph.h"
#include "ir/tensor_storage.h"

namespace skewline {

/// The mapped files that a model's weights are in.
class ModelFiles {
 public:
  ModelFiles() = default;
  explicit ModelFiles(Graph& main) {
    main.for_each_graph([&](const Graph& graph) {
      for (const Value* constant : graph.constants()) {
        if (const MappedFile* file = TensorStorage::file(constant->tensor))
          holders_.emplace(file, constant->tensor);
      }
    });
  }

  /// Reading one page maps its neighbours too, so giving back only what was read would leave some behind.
  void release_pages() const {
    for (const auto& [file, holder] : holders_) file->release(file->bytes());
  }

  /// Throws if one was overwritten, and could not be copied first. Call it before a request's results leave.
  void require_intact() const {
    for (const auto& [file, holder] : holders_) file->require_intact();
  }

 private:
  /// A tensor keeps its file mapped.
  std::unordered_map<const MappedFile*, Tensor> holders_;
};

}  // namespace skewline
