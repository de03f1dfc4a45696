#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_map>

#include "ir/graph.h"

namespace skewline {

class Evaluator;
class SizeTable;

struct Cost {
  double flops = 0;
  /// Read and written.
  double bytes = 0;
  /// Whether the flops rest on a size, a number of trips or an operator that is not known.
  bool is_guess = false;
  /// What the core could have done meanwhile, where sums are too short to keep it busy.
  double idle_flops = 0;

  /// On one ordinary core. Only ratios of these mean much.
  double seconds() const;
};

/// Estimates work and sizes, given a value for each named size.
class CostModel {
 public:
  /// For a size that has no name or no value.
  static constexpr int64_t kDefaultSize = 128;

  /// A size that is called "batch@1" is taken to be as large as "batch".
  static constexpr char kAliasMark = '@';

  explicit CostModel(std::map<std::string, int64_t> sizes) : sizes_(std::move(sizes)) {}

  /// A model for one graph, which evaluates its sizes where their symbols cannot follow. The graph must stay
  /// as it is while that is in use.
  CostModel following(const Graph& graph, const Evaluator& evaluator,
                      const std::unordered_map<const Value*, Facts>& observed = {}) const;
  /// The same, with another guess for the sizes that are not known.
  CostModel guessing(int64_t size) const;
  /// Null where symbols tell all, and unless the model follows a graph.
  const SizeTable* table() const { return table_.get(); }

  Cost of(const Node& node) const;
  double bytes(const Type& type) const;
  double bytes(const Value& value) const { return bytes(facts_of(value)); }
  /// Whether `bytes` is more than a guess.
  bool knows_size_of(const Value& value) const;

 private:
  /// -1 if it has no value.
  int64_t size_named(const std::string& name) const;
  const Facts& facts_of(const Value& value) const;
  double estimate(const Dim& dim) const;
  double elements(const Type& type) const;
  Cost arithmetic_of(const Node& node) const;
  Cost cost_inside(const Node& node) const;

  std::map<std::string, int64_t> sizes_;
  int64_t guess_ = kDefaultSize;
  std::shared_ptr<const SizeTable> table_;
};

}  // namespace skewline
