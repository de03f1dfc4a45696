#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "skewline/tensor.h"

namespace skewline {

class Builder;
class Node;
class Value;

using AttributeData = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>>;

/// A value in the graph. It may be used only during the call of the rule that got it.
class Operand {
 public:
  /// Undefined if it is not known.
  DType dtype() const;
  /// With -1 for a size that is not fixed. Nothing if the rank is not known.
  std::optional<Sizes> shape() const;
  /// No tensor unless it is a constant.
  Tensor constant() const;

 private:
  friend class Operation;
  friend class Rewriter;
  explicit Operand(Value* value) : value_(value) {}
  Value* value_;
};

/// A node in the graph. It may be used only during the call of the rule that got it.
class Operation {
 public:
  /// Nothing if it is omitted.
  std::optional<Operand> input(size_t slot) const;
  Operand output() const;
  /// Nothing if it is not set, or is of another kind than these.
  std::optional<AttributeData> attribute(const std::string& name) const;

 private:
  friend class Rewriter;
  explicit Operation(const Node* node) : node_(node) {}
  const Node* node_;
};

/// Looks at a node and builds what it equals. New nodes are standard operators of the model's opset.
class Rewriter {
 public:
  Operation node() const;
  int opset() const;

  /// The node that makes `value`, if it is of this type and a rewrite may look past it.
  std::optional<Operation> producer(Operand value, const std::string& type) const;

  Operand op(const std::string& type, const std::vector<Operand>& inputs,
             const std::map<std::string, AttributeData>& attributes = {});
  Operand constant(const Tensor& tensor);

 private:
  friend class CustomRuleAdapter;
  explicit Rewriter(Builder& builder) : builder_(builder) {}
  static Value* unwrap(Operand operand) { return operand.value_; }
  Builder& builder_;
};

/// A rule of the caller's own. It runs with the built-in ones, and is counted and skipped by name as they
/// are.
struct CustomRule {
  std::string name;
  /// The standard operator that it is tried on.
  std::string op_type;
  /// Returns what the node's first output equals, or nothing to leave the node alone.
  std::function<std::optional<Operand>(Rewriter&)> rewrite;
};

}  // namespace skewline
