#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace skewline {

/// A part that the user's own runtime runs from its file. It stands in the graph as one opaque node, so that
/// no rewrite changes what it takes and gives.
struct SealedPart {
  /// As the file's name has it, in lower case.
  std::string backend;
  std::string file;
  /// What the file calls the node's inputs and outputs.
  std::vector<std::string> inputs{};
  std::vector<std::string> outputs{};

  static constexpr std::string_view kType = "skewline.Part";

  static SealedPart of(const Operator& op) {
    const Attributes& given = op.attributes;
    return {given.string("backend", ""), given.string("file", ""),
            *given.find<std::vector<std::string>>("inputs"),
            *given.find<std::vector<std::string>>("outputs")};
  }

  Operator as_operator() const {
    return {.type = std::string(kType),
            .opaque = true,
            .attributes = {{"backend", backend}, {"file", file}, {"inputs", inputs}, {"outputs", outputs}}};
  }
};

inline bool is_sealed(const Operator& op) { return op.type == SealedPart::kType && op.is_internal(); }

}  // namespace skewline
