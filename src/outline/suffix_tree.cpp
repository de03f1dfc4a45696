#include "outline/suffix_tree.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <unordered_map>
#include <utility>

namespace skewline {
namespace {

constexpr int kRoot = 0;

/// McCreight's construction, over symbols that depend on where the window starts (Baker's parameterized
/// strings). A node's text less its first symbol need not be a node then, so links lead to one above that.
class TreeBuilder {
 public:
  struct Node {
    int start = 0;
    int depth = 0;
    int parent = kRoot;
    int link = kRoot;
    /// Most nodes have few children. One is a node's index, or the complement of a leaf's start; 0 is none.
    std::array<std::pair<uint32_t, int>, 3> children{};
  };

  TreeBuilder(const Sequence& sequence, const Segments& segments)
      : leaf_parents(segments.size(), Sequence::kNone), sequence_(sequence), segments_(segments) {
    nodes.reserve(segments.size() + 1);
    nodes.emplace_back();
    int head = kRoot;
    for (int start = 0; start < segments.size(); ++start) {
      if (const int room = segments.room(start); room > 0)
        head = leaf_parents[start] = insert(start, room, head);
    }
  }

  std::vector<Node> nodes;
  std::vector<int> leaf_parents;

 private:
  int& child(int node, uint32_t symbol) {
    for (auto& entry : nodes[node].children) {
      if (entry.second == 0) entry.first = symbol;
      if (entry.first == symbol) return entry.second;
    }
    return further_children_[uint64_t{symbol} << 32 | static_cast<uint32_t>(node)];
  }

  /// Returns the deepest node on the suffix's way. `previous` is that of the suffix before.
  int insert(int start, int length, int previous) {
    const int known = nodes[previous].depth - 1;
    for (int node = nodes[previous].link;;) {
      const int depth = nodes[node].depth;
      if (depth <= known) nodes[previous].link = node;
      if (depth == length) return node;
      int& edge = child(node, sequence_.symbol(start, depth));
      if (edge == 0) {
        edge = ~start;
        return node;
      }
      const int other = edge < 0 ? ~edge : nodes[edge].start;
      const int end = edge < 0 ? segments_.room(other) : nodes[edge].depth;
      int agreed = std::max(depth + 1, std::min(known, end));
      while (agreed < std::min(end, length) &&
             sequence_.symbol(start, agreed) == sequence_.symbol(other, agreed))
        ++agreed;
      if (edge < 0 || agreed < end) {
        const int below = std::exchange(edge, static_cast<int>(nodes.size()));
        nodes.push_back({other, agreed, node, nodes[node].link});
        (below < 0 ? leaf_parents[other] : nodes[below].parent) = edge;
        if (agreed < end) nodes.back().children[0] = {sequence_.symbol(other, agreed), below};
      }
      node = edge;
    }
  }

  const Sequence& sequence_;
  const Segments& segments_;
  std::unordered_map<uint64_t, int> further_children_;
};

/// Parents come before their children.
std::vector<int> order_by_depth(const std::vector<TreeBuilder::Node>& nodes) {
  std::vector<int> places(std::ranges::max(nodes, {}, &TreeBuilder::Node::depth).depth + 2);
  for (const auto& node : nodes) ++places[node.depth + 1];
  std::partial_sum(places.begin(), places.end(), places.begin());
  std::vector<int> order(nodes.size());
  for (int node = 0; node < std::ssize(nodes); ++node) order[places[nodes[node].depth]++] = node;
  return order;
}

}  // namespace

SuffixTree::SuffixTree(const Sequence& sequence, const Segments& segments) {
  const TreeBuilder tree(sequence, segments);
  const std::vector<int> order = order_by_depth(tree.nodes);
  branches.resize(order.size());

  // On the way up, `end` counts the starts.
  const auto add = [](Branch& to, const Branch& from) {
    to.end += from.end;
    to.first_start = std::min(to.first_start, from.first_start);
    to.last_start = std::max(to.last_start, from.last_start);
    to.gap = std::min(to.gap, from.gap);
  };
  for (int start = 0; start < segments.size(); ++start) {
    if (tree.leaf_parents[start] != Sequence::kNone)
      add(branches[tree.leaf_parents[start]], {.end = 1, .first_start = start, .last_start = start});
  }
  for (size_t rank = order.size(); rank-- > 1;) {
    Branch& branch = branches[order[rank]];
    branch.gap = std::min(branch.gap, (branch.last_start - branch.first_start) / (branch.end - 1));
    add(branches[tree.nodes[order[rank]].parent], branch);
  }

  // On the way down, it is where the next child's starts go.
  starts.resize(std::exchange(branches[kRoot].end, 0));
  for (size_t rank = 1; rank < order.size(); ++rank) {
    Branch& branch = branches[order[rank]];
    Branch& parent = branches[tree.nodes[order[rank]].parent];
    branch.shortest = parent.longest + 1;
    branch.longest = tree.nodes[order[rank]].depth;
    branch.begin = parent.end;
    parent.end += std::exchange(branch.end, branch.begin);
  }
  for (int start = 0; start < segments.size(); ++start) {
    if (tree.leaf_parents[start] != Sequence::kNone) starts[branches[tree.leaf_parents[start]].end++] = start;
  }
  branches.erase(branches.begin());
}

}  // namespace skewline
