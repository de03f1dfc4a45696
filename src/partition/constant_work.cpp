#include "partition/constant_work.h"

#include <algorithm>
#include <unordered_map>

#include "ops/op_info.h"

namespace skewline {
namespace {

class Determinism {
 public:
  explicit Determinism(const Module& module) : functions_(module) {}

  bool holds_for(const Node& node) {
    const Function* callee = functions_.callee(node);
    if (!callee) return is_deterministic(node);
    if (!known_.contains(callee)) {
      const bool holds =
          std::ranges::all_of(callee->body->nodes(), [&](const Node* member) { return holds_for(*member); });
      known_[callee] = holds;
    }
    return known_[callee];
  }

 private:
  FunctionIndex functions_;
  std::unordered_map<const Function*, bool> known_;
};

}  // namespace

ConstantWork::ConstantWork(const Module& module) {
  Determinism determinism(module);
  for (Node* node : module.graph->nodes()) {
    if (std::ranges::all_of(node->operands(), [&](const Value* value) { return is_fixed(value); }) &&
        determinism.holds_for(*node))
      nodes_.insert(node);
    else
      others.push_back(node);
  }
}

std::vector<Node*> ConstantWork::behind(std::vector<Value*> values) const {
  std::vector<Node*> needed;
  std::unordered_set<const Node*> seen;
  while (!values.empty()) {
    Node* producer = values.back()->producer();
    values.pop_back();
    if (!contains(producer) || !seen.insert(producer).second) continue;
    needed.push_back(producer);
    std::ranges::copy(producer->operands(), std::back_inserter(values));
  }
  std::ranges::sort(needed, {}, &Node::position);
  return needed;
}

}  // namespace skewline
