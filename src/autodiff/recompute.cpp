#include "autodiff/recompute.h"

#include <cmath>
#include <unordered_set>

#include "ir/copy.h"
#include "ops/op_info.h"
#include "outline/outline.h"

namespace skewline::train {
namespace {

bool is_heavy(const Node* node) {
  const OpInfo* info = find_op(*node);
  return info && info->flops;
}

/// Whatever lies between repeated layers joins the one before it, unless it has heavy work.
std::vector<Instance> find_layers(Graph& graph, const CostModel& costs) {
  std::vector<Instance> layers(1);
  bool is_in_repeat = false;
  for (const Stretch& stretch : fold_layers(graph, costs)) {
    const bool has_work = std::ranges::any_of(stretch.instances.front(), is_heavy);
    const bool repeats = has_work && stretch.instances.size() > 1;
    for (const Instance& instance : stretch.instances) {
      if ((repeats || (is_in_repeat && has_work)) && !layers.back().empty()) layers.emplace_back();
      layers.back().insert(layers.back().end(), instance.begin(), instance.end());
      if (has_work) is_in_repeat = repeats;
    }
  }
  return layers;
}

/// About the square root of their number, which keeps the least for layers of one size.
std::vector<Instance> divide_evenly(const Instance& nodes) {
  const int64_t length = std::max(std::lround(std::sqrt(std::ranges::count_if(nodes, is_heavy))), 1L);
  std::vector<Instance> layers(1);
  for (int64_t heavy = 0; Node* node : nodes) {
    if (is_heavy(node) && heavy > 0 && heavy % length == 0) layers.emplace_back();
    heavy += is_heavy(node) ? 1 : 0;
    layers.back().push_back(node);
  }
  return layers;
}

class Recomputer {
 public:
  Recomputer(Graph& graph, const Passes& passes, FunctionRef<int(int, int)> segment_of)
      : graph_(graph), segments_(order_passes(graph, passes)), nodes_(graph.nodes()) {
    // A fused node is where the last of its members was, so within a stage layers only ever go up.
    int layer = 0;
    for (size_t index = 0; index < segments_.size(); ++index) {
      const Node& node = *nodes_[index];
      if (index > 0 && nodes_[index - 1]->placement.stage != node.placement.stage) layer = 0;
      if (!node.origins.empty() && !has_trait(node, Trait::ReadsShape))
        layer = std::max(layer, node.origins.front());
      segments_[index] = segment_of(layer, node.placement.stage);
    }
  }

  void run() {
    const std::span<Node* const> forward = std::span(nodes_).first(segments_.size());
    const std::span<Node* const> backward = std::span(nodes_).subspan(segments_.size());
    std::unordered_set<const Node*> needed;
    const auto need_operands = [&](const Node& reader) {
      for (const Value* operand : reader.operands()) {
        if (is_dropped(operand)) needed.insert(operand->producer());
      }
    };
    for (const Node* node : backward) need_operands(*node);
    for (size_t index = forward.size(); index-- > 0;) {
      if (needed.contains(forward[index])) need_operands(*forward[index]);
    }

    Copier copier(graph_);
    for (Node* node : forward) {
      if (is_checkpoint(*node)) node->placement.recompute = Recompute::Checkpoint;
      if (needed.contains(node)) copier.copy(*node).placement.recompute = Recompute::Yes;
    }
    for (Node* node : backward) {
      for (size_t slot = 0; slot < node->inputs().size(); ++slot)
        node->set_input(slot, copier[node->input(slot)]);
    }
  }

 private:
  bool is_forward(const Node* node) const {
    return node && !node->is_sink() && node->position < segments_.size() && nodes_[node->position] == node;
  }

  bool is_checkpoint(const Node& node) const {
    const auto leaves = [&](const Use& use) {
      const Node* reader = graph_.holder_of(use.node);
      return reader->is_sink() || reader->placement.stage != node.placement.stage ||
             (is_forward(reader) && !has_trait(*reader, Trait::ReadsShape) &&
              segments_[reader->position] != segments_[node.position]);
    };
    return segments_[node.position] != kKept && std::ranges::any_of(node.outputs(), [&](const Value* y) {
             return std::ranges::any_of(y->uses(), leaves);
           });
  }

  /// Shape arithmetic takes no room, and would need the tensors that it measures.
  bool is_dropped(const Value* value) const {
    const Node* node = value->producer();
    return is_forward(node) && segments_[node->position] != kKept && !value->elements &&
           !has_trait(*node, Trait::ReadsShape) && is_deterministic(*node) && !is_checkpoint(*node);
  }

  Graph& graph_;
  /// By forward node.
  std::vector<int> segments_;
  std::vector<Node*> nodes_;
};

}  // namespace

int number_layers(Graph& graph, const CostModel& costs) {
  std::vector<Instance> layers = find_layers(graph, costs);
  if (layers.size() == 1) layers = divide_evenly(layers.front());
  int64_t position = 0;
  for (int layer = 0; layer < std::ssize(layers); ++layer) {
    for (Node* node : layers[layer]) {
      node->origins = {layer};
      node->position = position++;
    }
  }
  graph.sort();
  return static_cast<int>(layers.size());
}

void recompute(Graph& graph, const Passes& passes, FunctionRef<int(int, int)> segment_of) {
  Recomputer(graph, passes, segment_of).run();
  order_passes(graph, passes);
}

}  // namespace skewline::train
