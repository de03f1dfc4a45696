#pragma once

#include <cstddef>
#include <vector>

namespace skewline {

/// A graph whose nodes are numbered in an order that can be run, each with the key of a backend.
struct KeyedGraph {
  struct Edge {
    size_t from;
    /// The two ends must be in different groups, even under one key.
    bool is_cut = false;
  };

  std::vector<int> keys;
  std::vector<std::vector<Edge>> incoming;
};

/// Groups nodes of equal key, and returns the groups in an order that can be run, so they never form a cycle.
/// For two keys and no cut edge their number is the least possible.
std::vector<std::vector<size_t>> group_by_key(const KeyedGraph& graph);

}  // namespace skewline
