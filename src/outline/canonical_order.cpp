#include "outline/canonical_order.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "ops/op_info.h"

namespace skewline {
namespace {

/// Nodes are called by their positions.
class Orderer {
 public:
  Orderer(const Graph& graph, const std::vector<int>& ids)
      : graph_(graph),
        nodes_(graph.nodes()),
        ids_(ids),
        is_shared_(nodes_.size()),
        is_placed_(nodes_.size()) {
    for (const Node* node : nodes_) {
      std::vector<int>& earlier = predecessors_.emplace_back();
      for (const Node* predecessor : node->predecessors())
        earlier.push_back(static_cast<int>(predecessor->position));
    }
  }

  std::vector<Node*> order() {
    // A first pass gives an order in which ties can be broken without asking the file.
    measure_depths();
    const std::vector<int> ends = find_ends();
    for (const int end : ends) place_with_ancestors(end);
    std::vector<int> shared = find_shared(std::exchange(order_, {}));
    std::ranges::stable_sort(shared, {}, [&](int node) { return depths_[node]; });

    // Masks and positions go before the first layer, not into it.
    is_placed_.assign(nodes_.size(), false);
    for (const int node : shared) is_shared_[node] = true;
    measure_depths();
    for (const int node : shared) place_with_ancestors(node);
    if (!ends.empty()) place_with_ancestors(ends.front());
    const size_t trunk = order_.size();
    for (const int end : ends) place_with_ancestors(end);
    move_branches_up(trunk);

    std::vector<Node*> ordered;
    for (const int node : order_) ordered.push_back(nodes_[node]);
    return ordered;
  }

 private:
  int64_t depth_behind(int node) const { return is_shared_[node] ? 0 : depths_[node]; }

  void measure_depths() {
    constexpr int64_t kHeavyDepth = 1000;
    depths_.assign(nodes_.size(), 0);
    for (size_t node = 0; node < nodes_.size(); ++node) {
      for (const int earlier : predecessors_[node])
        depths_[node] = std::max(depths_[node], depth_behind(earlier));
      depths_[node] += is_heavy(*nodes_[node]) ? kHeavyDepth : 1;
    }
  }

  /// The producers of outputs, deepest first, and then the nodes that nothing reads.
  std::vector<int> find_ends() const {
    std::vector<int> ends;
    for (const Value* output : graph_.outputs()) {
      if (output->producer() && &output->graph() == &graph_)
        ends.push_back(static_cast<int>(output->producer()->position));
    }
    std::ranges::stable_sort(ends, std::greater(), [&](int node) { return depths_[node]; });
    const auto outputs = std::ssize(ends);
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      if (!nodes_[node]->is_used()) ends.push_back(node);
    }
    std::ranges::stable_sort(ends.begin() + outputs, ends.end(), std::greater(), [&](int node) {
      return std::tie(depths_[node], nodes_[node]->type, nodes_[node]->name);
    });
    return ends;
  }

  /// Results that many layers read: more nodes read one of them in some way than there are results read so.
  std::vector<int> find_shared(const std::vector<int>& order) const {
    using Way = std::tuple<int, int, size_t>;  // the producer's id, the reader's, and its slot
    std::map<Way, std::map<int, size_t>> readers;
    for (const int node : order) {
      for (size_t slot = 0; slot < predecessors_[node].size(); ++slot) {
        const int producer = predecessors_[node][slot];
        ++readers[{ids_[producer], ids_[node], slot}][producer];
      }
    }
    std::vector<bool> is_shared(nodes_.size());
    for (const auto& [way, counts] : readers) {
      for (const auto& [producer, count] : counts)
        is_shared[producer] = is_shared[producer] || count > counts.size();
    }
    std::vector<int> shared;
    std::ranges::copy_if(order, std::back_inserter(shared), [&](int node) { return is_shared[node]; });
    return shared;
  }

  /// The deepest operand goes first, so that the layer before is complete before any of this one is placed.
  void place_with_ancestors(int root) {
    std::vector<std::pair<int, bool>> stack{{root, false}};
    while (!stack.empty()) {
      const auto [node, is_ready] = stack.back();
      stack.pop_back();
      if (is_placed_[node]) continue;
      if (is_ready) {
        is_placed_[node] = true;
        order_.push_back(node);
        continue;
      }
      stack.emplace_back(node, true);
      std::vector<int> earlier = predecessors_[node];
      std::ranges::stable_sort(earlier, std::greater(), [&](int other) { return depth_behind(other); });
      for (size_t index = earlier.size(); index-- > 0;) stack.emplace_back(earlier[index], false);
    }
  }

  /// What leads only to other outputs, such as a layer's cache, goes beside the trunk node that it hangs on.
  void move_branches_up(size_t trunk) {
    constexpr int64_t kLoose = -1;
    std::vector<int64_t> anchors(nodes_.size(), kLoose);
    for (size_t place = 0; place < order_.size(); ++place) {
      int64_t& anchor = anchors[order_[place]];
      if (place < trunk) anchor = static_cast<int64_t>(place);
      for (const int earlier : predecessors_[order_[place]]) anchor = std::max(anchor, anchors[earlier]);
    }
    // What hangs on nothing goes with its first reader.
    std::vector<int64_t> first_need(nodes_.size(), std::ssize(nodes_));
    for (size_t place = order_.size(); place-- > trunk;) {
      const int node = order_[place];
      if (anchors[node] == kLoose) anchors[node] = first_need[node];
      for (const int earlier : predecessors_[node])
        first_need[earlier] = std::min(first_need[earlier], anchors[node]);
    }
    std::ranges::stable_sort(order_, {}, [&](int node) { return anchors[node]; });
  }

  const Graph& graph_;
  std::vector<Node*> nodes_;
  const std::vector<int>& ids_;
  std::vector<std::vector<int>> predecessors_;
  std::vector<int64_t> depths_;
  std::vector<bool> is_shared_;
  std::vector<bool> is_placed_;
  std::vector<int> order_;
};

}  // namespace

bool is_heavy(const Node& node) {
  const OpInfo* info = find_op(node);
  const auto mentions = [&](const char* word) { return node.type.find(word) != std::string::npos; };
  return (info && info->flops) || node.opaque || !node.subgraphs().empty() ||
         std::ranges::any_of(
             std::array{"Conv", "MatMul", "Einsum", "Attention", "Normalization", "RNN", "GRU", "LSTM"},
             mentions);
}

std::vector<Node*> canonical_order(const Graph& graph, const std::vector<int>& ids) {
  return Orderer(graph, ids).order();
}

}  // namespace skewline
