#include "partition/parts.h"

#include <cmath>
#include <unordered_map>

#include "partition/chain_cuts.h"
#include "partition/grouping.h"

namespace skewline {
namespace {

Chain chain_of(const Graph& graph, const CostModel& costs) {
  const std::vector<Node*> nodes = graph.nodes();
  Chain chain;
  // What starts and stops crossing at each place, to be summed from the front.
  std::vector<double> bytes(nodes.size() + 1);
  std::vector<int> untyped(nodes.size() + 1);
  for (const Node* node : nodes) {
    chain.costs.push_back(costs.of(*node).seconds());
    for (const Value* output : node->outputs()) {
      int64_t last_read = node->position;
      for (const Use& use : output->uses()) {
        if (const Node* reader = graph.holder_of(use.node); !reader->is_sink())
          last_read = std::max(last_read, reader->position);
      }
      bytes[node->position + 1] += costs.bytes(*output);
      bytes[last_read + 1] -= costs.bytes(*output);
      // A part must declare the types of its inputs.
      untyped[node->position + 1] += output->is_known() ? 0 : 1;
      untyped[last_read + 1] -= output->is_known() ? 0 : 1;
    }
  }
  double crossing = 0;
  int blocked = 0;
  for (size_t place = 0; place < nodes.size(); ++place) {
    crossing += bytes[place];
    blocked += untyped[place];
    chain.cut_costs.push_back(blocked > 0 ? HUGE_VAL : Cost{.bytes = crossing}.seconds());
  }
  return chain;
}

}  // namespace

std::vector<Part> group_by_backend(std::span<Node* const> nodes,
                                   FunctionRef<bool(const Node&, size_t)> needs_cut) {
  std::unordered_map<const Node*, size_t> index_of;
  KeyedGraph graph;
  for (const Node* node : nodes) {
    std::vector<KeyedGraph::Edge>& edges = graph.incoming.emplace_back();
    const auto add_edge = [&](const Node* from, bool is_cut) {
      if (const auto found = index_of.find(from); found != index_of.end())
        edges.push_back({found->second, is_cut});
    };
    for (const Node* earlier : node->predecessors()) add_edge(earlier, false);
    for (size_t slot = 0; slot < node->inputs().size(); ++slot) {
      if (node->input(slot) && needs_cut(*node, slot)) add_edge(node->input(slot)->producer(), true);
    }
    index_of[node] = graph.keys.size();
    graph.keys.push_back(node->placement.backend);
  }
  std::vector<Part> parts;
  for (const std::vector<size_t>& group : group_by_key(graph)) {
    Part& part = parts.emplace_back();
    for (const size_t index : group) part.push_back(nodes[index]);
  }
  return parts;
}

bool assign_stages(const Graph& graph, const CostModel& costs, const std::vector<double>& speeds) {
  const std::vector<size_t> starts =
      speeds.size() == 1 ? std::vector<size_t>{0} : cut_chain(chain_of(graph, costs), speeds);
  if (starts.empty()) return false;
  for (Node* node : graph.nodes()) {
    node->placement.stage =
        static_cast<int>(std::ranges::upper_bound(starts, node->position) - starts.begin()) - 1;
  }
  return true;
}

}  // namespace skewline
