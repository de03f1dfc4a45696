#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace skewline {

/// Numbers nodes, so that those of one number compute the same from their operands. That covers the operator,
/// its subgraphs, the types and constant sizes of operands and results, and the placement but for the stage.
class Equivalence {
 public:
  /// Whether only the type of a constant that `node` reads or holds counts, and not its elements.
  using MayDiffer = std::function<bool(const Node& node, const Value& constant)>;

  explicit Equivalence(MayDiffer may_differ) : may_differ_(std::move(may_differ)) {}

  /// The nodes that were given must outlive this.
  int id_of(const Node& node);

 private:
  using Locals = std::unordered_map<const Value*, int64_t>;

  void describe(const Node& node, const Node& root, Locals& locals);
  void describe(const Value* operand, const Node& root, const Locals& locals);
  void describe(const Type& type);
  void note(int64_t number) { key_.append(reinterpret_cast<const char*>(&number), sizeof number); }

  MayDiffer may_differ_;
  std::string key_;
  std::unordered_map<std::string, int> ids_;
  std::unordered_multimap<size_t, std::pair<const Operator*, int64_t>> operators_;
  std::unordered_multimap<size_t, std::pair<const Tensor*, int64_t>> constants_;
};

}  // namespace skewline
