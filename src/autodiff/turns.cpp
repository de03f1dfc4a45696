#include "autodiff/turns.h"

#include <unordered_map>
#include <unordered_set>

#include "ops/op_info.h"

namespace skewline::train {
namespace {

std::unordered_set<const Node*> find_forward_nodes(const Graph& graph, const Passes& passes) {
  const std::vector<Node*> nodes = graph.nodes();
  std::unordered_set<const Node*> forward;
  for (size_t index = 0; index < passes.forward_outputs; ++index)
    forward.insert(graph.outputs()[index]->producer());
  for (size_t index = nodes.size(); index-- > 0;) {
    const Node* node = nodes[index];
    for (const Node* earlier : node->predecessors()) {
      if (forward.contains(node) || earlier->placement.stage < node->placement.stage) forward.insert(earlier);
    }
  }
  // A tensor must not be kept only for its shape.
  forward.insert(nullptr);
  for (const Node* node : nodes) {
    if (has_trait(*node, Trait::ReadsShape) && forward.contains(node->input(0)->producer()))
      forward.insert(node);
  }
  forward.erase(nullptr);
  return forward;
}

/// The value whose memory a view shares.
const Value* home_of(const Value* value) {
  while (value->producer() && has_trait(*value->producer(), Trait::View)) value = value->producer()->input(0);
  return value;
}

/// Of one micro-batch: the most that is alive at once, and what is alive after the first `pause` nodes.
std::pair<double, double> live_bytes(const std::vector<Node*>& nodes, size_t pause, const CostModel& costs) {
  struct Life {
    double bytes;
    size_t first;
    size_t last;
  };
  std::vector<Life> lives;
  std::unordered_map<const Value*, size_t> life_of;
  for (size_t time = 0; time < nodes.size(); ++time) {
    const Node& node = *nodes[time];
    for (const auto& touched :
         {has_trait(node, Trait::ReadsShape) ? std::vector<Value*>() : node.operands(), node.outputs()}) {
      for (const Value* value : touched) {
        // Sums of gradients are written where they were read.
        const Value* home = home_of(value);
        if (!home->producer() || home->is_graph_output()) continue;
        if (life_of.try_emplace(home, lives.size()).second) lives.push_back({costs.bytes(*home), time, time});
        lives[life_of.at(home)].last = time;
      }
    }
  }
  std::vector<double> changes(nodes.size() + 1);
  double paused = 0;
  for (const Life& life : lives) {
    changes[life.first] += life.bytes;
    changes[life.last + 1] -= life.bytes;
    if (life.first < pause && life.last >= pause) paused += life.bytes;
  }
  double peak = 0;
  double alive = 0;
  for (const double change : changes) peak = std::max(peak, alive += change);
  return {peak, paused};
}

}  // namespace

size_t order_passes(Graph& graph, const Passes& passes) {
  graph.sort();
  const std::unordered_set<const Node*> forward = find_forward_nodes(graph, passes);
  const std::vector<Node*> nodes = graph.nodes();
  std::unordered_set<const Value*> gradients{graph.inputs()[passes.seed]};
  for (Node* node : nodes) {
    if (forward.contains(node)) continue;
    const bool has_gradient =
        std::ranges::any_of(node->operands(), [&](const Value* value) { return gradients.contains(value); });
    if (has_gradient) std::ranges::copy(node->outputs(), std::inserter(gradients, gradients.end()));
    // Sorting pulls a node forward to where it is first needed.
    node->position += std::ssize(nodes) * (has_gradient ? 1 : 2);
  }
  graph.sort();
  return forward.size();
}

std::vector<std::vector<Node*>> divide_into_turns(Graph& graph, const Passes& passes) {
  const size_t forward_count = order_passes(graph, passes);
  std::vector<std::vector<Node*>> turns(passes.turns());
  for (Node* node : graph.nodes()) {
    const int stage = node->placement.stage;
    turns[node->position < forward_count ? stage : passes.backward_turn(stage)].push_back(node);
  }
  return turns;
}

std::unordered_set<const Node*> find_deferred_nodes(const Graph& graph, const Passes& passes) {
  std::unordered_set<const Node*> deferred;
  if (passes.pipeline != Pipeline::ZeroBubble) return deferred;
  std::unordered_set<const Node*> awaited = find_forward_nodes(graph, passes);
  const std::vector<Node*> nodes = graph.nodes();
  for (size_t index = nodes.size(); index-- > 0;) {
    const Node* node = nodes[index];
    const bool waits = node->placement.stage > 0 && !awaited.contains(node);
    if (waits) deferred.insert(node);
    for (const Node* earlier : node->predecessors()) {
      if (!waits || earlier->placement.stage != node->placement.stage) awaited.insert(earlier);
    }
  }
  return deferred;
}

std::vector<double> activation_bytes(Graph& graph, const Passes& passes, const CostModel& costs,
                                     int64_t micro_batches) {
  const std::vector<std::vector<Node*>> turns = divide_into_turns(graph, passes);
  const std::unordered_set<const Node*> deferred = find_deferred_nodes(graph, passes);
  std::vector<double> bytes;
  for (int stage = 0; stage < passes.stages; ++stage) {
    std::vector<Node*> nodes = turns[stage];
    if (const int back = passes.backward_turn(stage); back != stage)
      nodes.insert(nodes.end(), turns[back].begin(), turns[back].end());
    const size_t put_off = std::ranges::stable_partition(nodes, [&](const Node* node) {
                             return !deferred.contains(node);
                           }).size();
    const size_t awaited = nodes.size() - put_off;
    const auto [peak, stash] = live_bytes(nodes, std::min(turns[stage].size(), awaited), costs);
    // Zero bubble spends two trips on each stage that a micro-batch passes.
    const auto places = [&](int depth) {
      return static_cast<double>(
          std::min<int64_t>(passes.pipeline == Pipeline::ZeroBubble ? 2 * depth - 1 : depth, micro_batches));
    };
    // A ring keeps its slots, and the turn's own room comes on top.
    bytes.push_back(peak + stash * (places(passes.stash_depth(stage)) - 1));
    if (put_off > 0)
      bytes.back() += live_bytes(nodes, awaited, costs).second *
                      (places(passes.stages) - places(passes.stash_depth(stage)));
  }
  return bytes;
}

}  // namespace skewline::train
