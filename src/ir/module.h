#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "ir/graph.h"

namespace skewline {

/// The version of each operator domain. ONNX's own is "".
using Opsets = std::map<std::string, int>;

/// A local function. Nodes call it by its domain, name and overload.
struct Function {
  std::string domain;
  std::string name;
  std::string overload{};
  Opsets opsets{};
  std::vector<std::string> attribute_names{};
  Attributes attribute_defaults{};
  std::unique_ptr<Graph> body = std::make_unique<Graph>();
  std::string unparsed{};
};

/// A whole model.
struct Module {
  std::unique_ptr<Graph> graph = std::make_unique<Graph>();
  std::vector<Function> functions{};
  Opsets opsets{};
  int64_t ir_version = 0;
  /// ONNX's encoding of what the IR does not model: producer, metadata, and fields that are newer than we
  /// are.
  std::string unparsed{};
  /// Whether the file kept weights in other files. The writer then does too.
  bool has_external_data = false;

  /// Adds a function with an empty body, in our own domain, and returns the operator that calls it.
  Operator add_function(const std::string& name);

  /// The version of ONNX's own domain, or 0.
  int opset() const {
    const auto found = opsets.find("");
    return found == opsets.end() ? 0 : found->second;
  }
};

/// Finds the function that a node calls.
class FunctionIndex {
 public:
  explicit FunctionIndex(const Module& module) {
    for (const Function& f : module.functions) index_[{f.domain, f.name, f.overload}] = &f;
  }

  const Function* callee(const Operator& op) const {
    if (index_.empty()) return nullptr;
    const auto found = index_.find({op.domain, op.type, op.overload});
    return found == index_.end() ? nullptr : found->second;
  }

 private:
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const Function*> index_;
};

}  // namespace skewline
