#include "partition/dataflow/dataflow.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/fail.h"

namespace skewline {
namespace {

using Lists = std::vector<std::vector<int>>;

/// Tarjan's strongly connected components. Each is numbered after all that it can reach.
std::vector<int> number_components(const Lists& edges) {
  constexpr int kUnset = -1;
  std::vector<int> components(edges.size(), kUnset);
  std::vector<int> lowest(edges.size(), kUnset);
  std::vector<int> open;
  struct Visit {
    int node;
    int place;  // in `open`
    size_t next_edge = 0;
  };
  std::vector<Visit> path;
  const auto enter = [&](int node) {
    path.push_back({node, lowest[node] = static_cast<int>(open.size())});
    open.push_back(node);
  };
  for (int root = 0, count = 0; root < std::ssize(edges); ++root) {
    if (lowest[root] == kUnset) enter(root);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next_edge == edges[visit.node].size()) {
        if (lowest[visit.node] == visit.place) {
          for (; std::ssize(open) > visit.place; open.pop_back()) components[open.back()] = count;
          ++count;
        }
        path.pop_back();
      } else if (const int next = edges[visit.node][visit.next_edge]; lowest[next] == kUnset) {
        enter(next);
      } else {
        if (components[next] == kUnset) lowest[visit.node] = std::min(lowest[visit.node], lowest[next]);
        ++visit.next_edge;
      }
    }
  }
  return components;
}

}  // namespace

Dataflow Dataflow::subset(const std::vector<int>& members) const {
  Dataflow part;
  std::unordered_map<int, int> places;
  for (const int node : members) places.emplace(node, places.size());
  std::unordered_map<int, int> numbers;
  const auto renumber = [&](std::vector<int>& list) {
    for (int& tensor : list) {
      const auto [entry, is_new] = numbers.try_emplace(tensor);
      if (is_new) {
        entry->second = part.add(tensors[tensor]);
        const auto producer = places.find(tensors[tensor].producer);
        part.tensors.back().producer = producer == places.end() ? kNone : producer->second;
      }
      tensor = entry->second;
    }
  };
  for (const int node : members) {
    Node& copy = part.nodes.emplace_back(nodes[node]);
    renumber(copy.inputs);
    renumber(copy.early_inputs);
  }
  for (const std::vector<int>& set : together) {
    if (set.empty() || !places.contains(set.front())) continue;
    std::ranges::transform(set, std::back_inserter(part.together.emplace_back()),
                           [&](int node) { return places.at(node); });
  }
  return part;
}

double Dataflow::weight_bytes(const std::vector<int>& members) const {
  std::unordered_set<int> counted;
  double bytes = 0;
  for (const int node : members) {
    for (const int input : nodes[node].inputs)
      bytes += tensors[input].is_weight && counted.insert(input).second ? tensors[input].bytes : 0;
  }
  return bytes;
}

std::string Dataflow::describe(int node) const {
  return nodes[node].op.empty() ? text("node {}", node)
                                : text("{} node '{}'", nodes[node].op, nodes[node].name);
}

Units::Units(const Dataflow& flow) {
  Lists waits_for(flow.nodes.size());
  for (size_t node = 0; node < flow.nodes.size(); ++node) {
    for (const int input : flow.nodes[node].inputs) {
      if (flow.tensors[input].producer != Dataflow::kNone)
        waits_for[node].push_back(flow.tensors[input].producer);
    }
  }
  for (const std::vector<int>& set : flow.together) {
    for (size_t index = 0; index < set.size(); ++index)
      waits_for[set[index]].push_back(set[(index + 1) % set.size()]);
  }
  unit_of = number_components(waits_for);

  const int count = unit_of.empty() ? 0 : std::ranges::max(unit_of) + 1;
  members.resize(count);
  predecessors.resize(count);
  successors.resize(count);
  for (int node = 0; node < std::ssize(unit_of); ++node) members[unit_of[node]].push_back(node);
  for (int unit = 0; unit < count; ++unit) {
    for (const int node : members[unit]) {
      for (const int earlier : waits_for[node]) {
        std::vector<int>& later = successors[unit_of[earlier]];
        if (unit_of[earlier] == unit || (!later.empty() && later.back() == unit)) continue;
        later.push_back(unit);
        predecessors[unit].push_back(unit_of[earlier]);
      }
    }
  }
}

}  // namespace skewline
