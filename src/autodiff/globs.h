#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

// Exporters rename a matrix to the like of onnx::MatMul_123, so a glob also sees the nodes that read it.
namespace skewline::train {

bool matches(const std::string& glob, const std::string& name);

/// The node's own name, and last its place among the model's modules, spelled with dots as weights are.
std::vector<std::string> names_of(const Node& node);

/// Those of the nodes that read the weight, directly or past nodes that only turn or convert it.
std::vector<std::string> names_of_readers(const Value& weight);

/// Whether the node only turns, converts or renames the weight that is its first input.
bool passes_on_weight(const Node& node);

/// Some globs, and which of them have matched so far.
class Globs {
 public:
  explicit Globs(const std::vector<std::string>& globs) : globs_(globs), has_matched_(globs.size()) {}

  /// Whether any glob matches any of the names.
  bool match(const std::vector<std::string>& names);
  /// Whether a glob is that very name.
  bool name(const std::string& name);

  /// Throws an OptionError if a glob has matched no `what`, and suggests one of the names that it was tried
  /// on.
  void require_all_matched(std::string_view what) const;

 private:
  const std::vector<std::string>& globs_;
  std::vector<bool> has_matched_;
  std::vector<std::string> tried_;
};

}  // namespace skewline::train
