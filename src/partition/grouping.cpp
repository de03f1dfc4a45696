#include "partition/grouping.h"

#include <algorithm>
#include <map>
#include <set>

namespace skewline {
namespace {

using Groups = std::vector<std::vector<size_t>>;

/// Lets the keys take turns, each running all that it can. Running a node early never holds another back.
Groups take_turns(const KeyedGraph& graph, const std::vector<int>& turns) {
  std::map<int, size_t> turn_of;
  for (size_t turn = 0; turn < turns.size(); ++turn) turn_of[turns[turn]] = turn;
  std::vector<size_t> levels(graph.keys.size());
  std::map<size_t, std::vector<size_t>> by_level;
  for (size_t node = 0; node < levels.size(); ++node) {
    size_t earliest = 0;
    for (const KeyedGraph::Edge& edge : graph.incoming[node])
      earliest = std::max(earliest, levels[edge.from] + (edge.is_cut ? 1 : 0));
    const size_t wait = (turn_of[graph.keys[node]] + turns.size() - earliest % turns.size()) % turns.size();
    levels[node] = earliest + wait;
    by_level[levels[node]].push_back(node);
  }
  Groups groups;
  for (auto& [level, nodes] : by_level) groups.push_back(std::move(nodes));
  return groups;
}

}  // namespace

Groups group_by_key(const KeyedGraph& graph) {
  const std::set<int> distinct(graph.keys.begin(), graph.keys.end());
  std::vector<int> turns(distinct.begin(), distinct.end());
  Groups best;
  for (size_t first = 0; first < turns.size(); ++first) {
    Groups groups = take_turns(graph, turns);
    if (first == 0 || groups.size() < best.size()) best = std::move(groups);
    std::ranges::rotate(turns, turns.begin() + 1);
  }
  return best;
}

}  // namespace skewline
