#pragma once

#include <span>
#include <unordered_set>

#include "partition/device_judge.h"
#include "rewrite/rule.h"

namespace skewline {

/// New nodes that a device accepts, and that do the work of some that it refuses. They stand in the graph,
/// but nothing reads them before `commit`, and without it they go with the draft.
class DeviceDraft {
 public:
  DeviceDraft(Graph& graph, DeviceJudge& judge) : graph_(graph), judge_(judge) {}
  DeviceDraft(const DeviceDraft&) = delete;
  DeviceDraft& operator=(const DeviceDraft&) = delete;
  ~DeviceDraft();

  // One of these is called, once. Each returns whether it found a way.
  /// Writes each of the nodes, which are in an order that can be run, in the other `forms` that it has.
  bool respell(std::span<Node* const> nodes, const RuleSet& forms);
  /// Writes the node and some before it as one.
  bool recognize(Node& root);

  /// The nodes of the graph that would go.
  std::vector<Node*> replaced() const;
  /// How many would come, with those that work on weights.
  int64_t size() const;

  /// Also computes the weights that the new nodes need.
  void commit(const Evaluator& evaluator);

 private:
  void adopt(Node& added);
  void hold(Value* old, Value* result);
  bool finish();

  bool accepts(const Node& node) const;
  bool fit(Node& node, int most_steps);
  std::vector<Value*> derive(const Rule& rule, Node& node, int most_steps);
  bool rewrite(const Rule& rule, Node& node, int most_steps);
  void erase_unused(std::vector<Node*> nodes);
  void fold_weights(const Evaluator& evaluator);

  Graph& graph_;
  DeviceJudge& judge_;
  std::vector<Node*> nodes_;
  std::unordered_set<const Node*> is_ours_;
  /// The graph's values, for which the inputs of `holder_` stand.
  std::vector<Value*> olds_;
  Node* holder_ = nullptr;
  const RuleSet* forms_ = nullptr;
  /// The names of the rules that led to the node at hand.
  std::vector<std::string_view> path_;
  int attempts_left_ = 0;
};

}  // namespace skewline
