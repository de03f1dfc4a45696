#include "partition/constant_nodes.h"

#include <algorithm>
#include <unordered_map>

#include "ops/op_info.h"
#include "partition/dataflow/constant_work.h"
#include "partition/parts.h"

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

std::vector<bool> repeatable_nodes(const Module& module) {
  Determinism determinism(module);
  std::vector<bool> is_repeatable;
  for (const Node* node : module.graph->nodes()) is_repeatable.push_back(determinism.holds_for(*node));
  return is_repeatable;
}

ConstantNodes::ConstantNodes(const Module& module) {
  const std::vector<Node*> all = module.graph->nodes();
  const CostModel costs({});
  const ConstantWork work(GraphFlow(all, costs).flow, repeatable_nodes(module));
  for (int node = 0; node < std::ssize(all); ++node) {
    if (work.contains(node))
      nodes_.insert(all[node]);
    else
      others.push_back(all[node]);
  }
}

}  // namespace skewline
