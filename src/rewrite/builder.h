#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"
#include "rewrite/options.h"

namespace skewline {

/// What the driver remembers while it sweeps one graph.
struct SweepMemory {
  std::unordered_multimap<size_t, Value*> values_by_hash;
  /// Whether positions still increase along every edge.
  bool positions_are_ordered = true;
};

/// A rule's hands and eyes, while it is tried on one node, the root. New nodes get the root's placement and
/// have their facts at once. If the rule then declines, the driver takes them away again.
class Builder {
 public:
  Builder(Node& root, const RewriteOptions& options, SweepMemory& memory)
      : root_(root), options_(options), memory_(memory) {}

  Node& root() const { return root_; }
  const RewriteOptions& options() const { return options_; }
  int opset() const { return options_.opset.value_or(root_.version); }

  /// Whether a rewrite of the root may read past `node`, or take over its work. It may not if that would
  /// cross a device, a stage or a recompute checkpoint, or close a cycle.
  bool may_absorb(const Node& node) const;
  /// The producer of `value`, if it may be absorbed and, where a type is given, is of that type.
  Node* producer(const Value* value, std::string_view type = {}) const;
  /// The same, if `value` also has no second use, so that the producer goes when its reader does.
  Node* sole_producer(const Value* value, std::string_view type = {}) const;
  /// Whether a changed copy of this constant may be made: it has no other use, or there is room for both.
  bool may_rewrite(const Value* constant) const;

  /// The first value offered in this sweep under `hash` that `is_same` accepts; or else `value`, which is
  /// kept.
  Value* first_like(Value* value, size_t hash, FunctionRef<bool(const Value&)> is_same);

  Node& node(Operator op, const std::vector<Value*>& inputs, size_t output_count = 1);
  Value* op(std::string_view type, const std::vector<Value*>& inputs, Attributes attributes = {});
  /// The operator of `model`, on other inputs.
  Value* like(const Node& model, const std::vector<Value*>& inputs) { return node(model, inputs).output(); }
  /// For a node that the rule added to the graph itself, once it is complete.
  void adopt(Node& added);

  Value* constant(const Tensor& tensor);
  Value* integers(const Ints& list);
  /// Of rank 0. Only for types that C++ has.
  Value* scalar(DType dtype, double number);

  // These hide where each opset wants its lists.
  Value* reshape(Value* x, const Ints& target) { return op("Reshape", {x, integers(target)}); }
  Value* transpose(Value* x, const Ints& order) { return op("Transpose", {x}, {{"perm", order}}); }
  Value* squeeze(Value* x, const Ints& axes) { return with_axes("Squeeze", x, axes, 13); }
  Value* unsqueeze(Value* x, const Ints& axes) { return with_axes("Unsqueeze", x, axes, 13); }
  Value* reduce(std::string_view type, Value* x, const Ints& axes, bool keep_axes);
  Value* slice(Value* x, const Ints& starts, const Ints& ends, const Ints& axes, const Ints& steps = {});
  Node& split(Value* x, int64_t axis, const Ints& sizes);

  const std::vector<Node*>& new_nodes() const { return nodes_; }

  /// Replaces a value that is not the root's, if the rule goes through.
  void also_replace(Value* old, Value* replacement) { side_replacements_.emplace_back(old, replacement); }
  /// If `bypassed` lives on, the new nodes stay after it.
  void keep_after(Node& bypassed) { bypassed_.push_back(&bypassed); }

 private:
  friend class Sweep;

  Value* with_axes(std::string_view type, Value* x, const Ints& axes, int input_since,
                   Attributes attributes = {});
  bool reaches_root_indirectly(const Node& node) const;

  Node& root_;
  const RewriteOptions& options_;
  SweepMemory& memory_;
  std::vector<Node*> nodes_;
  std::vector<Value*> constants_;
  std::vector<std::pair<Value*, Value*>> side_replacements_;
  std::vector<Node*> bypassed_;
  /// The nodes that `may_absorb` has cleared.
  mutable std::vector<const Node*> absorbable_;
};

}  // namespace skewline
