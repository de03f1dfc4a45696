#pragma once

// The oracle for the repeat finder: every rule, applied to every window, with nothing clever.

#include <algorithm>
#include <map>
#include <tuple>
#include <vector>

#include "outline/sequence.h"

namespace skewline {

/// One output for each node. An input is the number of the node that it reads, or negative for an outside
/// tensor.
struct ToyGraph {
  std::vector<int> ids;
  std::vector<double> values;
  std::vector<std::vector<int>> inputs;

  int size() const { return static_cast<int>(ids.size()); }

  bool is_read(int node) const {
    return std::ranges::any_of(
        inputs, [&](const std::vector<int>& own) { return std::ranges::count(own, node) > 0; });
  }

  Sequence sequence() const {
    Sequence result;
    std::map<int, int> tensors;
    const auto tensor = [&](int source) {
      if (!tensors.contains(source)) tensors[source] = result.add_tensor(4);
      return tensors[source];
    };
    for (int node = 0; node < size(); ++node) {
      std::vector<int> reads;
      for (const int source : inputs[node]) reads.push_back(tensor(source));
      result.add_node(ids[node], values[node], reads,
                      std::array{is_read(node) ? tensor(node) : Sequence::kNone});
    }
    return result;
  }

  /// Equal for isomorphic windows: inner edges by their offsets, and outside tensors in the order of their
  /// use.
  std::vector<int> form_of(int start, int length) const {
    std::vector<int> form;
    std::map<int, int> outside;
    for (int node = start; node < start + length; ++node) {
      form.insert(form.end(), {ids[node], is_read(node) ? 1 : 0, static_cast<int>(inputs[node].size())});
      for (const int source : inputs[node])
        form.push_back(source >= start ? source - start
                                       : ~outside.try_emplace(source, outside.size()).first->second);
    }
    return form;
  }

  double value_of(const Repeat& match) const {
    double value = 0;
    for (int offset = 0; offset < match.length; ++offset) value += values[match.starts[0] + offset];
    return value;
  }
};

/// Overlapping windows are kept.
inline std::vector<Repeat> isomorphic_repeats(const ToyGraph& graph) {
  std::vector<Repeat> repeats;
  for (int length = 1; length < graph.size(); ++length) {
    std::map<std::vector<int>, std::vector<int>> classes;
    for (int start = 0; start + length <= graph.size(); ++start)
      classes[graph.form_of(start, length)].push_back(start);
    for (const auto& [form, starts] : classes) {
      if (starts.size() > 1) repeats.push_back({length, starts});
    }
  }
  return repeats;
}

/// Whether the two are apart, or `inner` lies at the same offsets in every window of `outer`.
inline bool fits_cleanly(const Repeat& inner, const Repeat& outer) {
  std::vector<std::vector<int>> offsets;
  for (const int begin : outer.starts) {
    offsets.emplace_back();
    for (const int start : inner.starts) {
      if (start + inner.length <= begin || start >= begin + outer.length) continue;
      if (start < begin || start + inner.length > begin + outer.length) return false;
      offsets.back().push_back(start - begin);
    }
  }
  return std::ranges::count(offsets, offsets.front()) == std::ssize(offsets);
}

inline bool is_subsumed(const Repeat& inner, const Repeat& outer) {
  return std::ranges::equal(inner.starts, outer.starts, [&](int start, int begin) {
    return start >= begin && start + inner.length <= begin + outer.length;
  });
}

inline std::vector<Repeat> search_exhaustively(const ToyGraph& graph) {
  std::vector<Repeat> candidates;
  for (const Repeat& repeat : isomorphic_repeats(graph)) {
    std::vector<Repeat> groups;
    for (const int start : repeat.starts) {
      const auto room =
          std::ranges::find_if(groups, [&](const Repeat& g) { return g.starts.back() + g.length <= start; });
      (room == groups.end() ? groups.emplace_back(repeat.length) : *room).starts.push_back(start);
    }
    std::ranges::copy_if(groups, std::back_inserter(candidates),
                         [](const Repeat& g) { return g.starts.size() > 1; });
  }
  std::ranges::sort(candidates, std::greater(), [&](const Repeat& match) {
    return std::tuple(graph.value_of(match), match.length, match.starts.size(), match.starts);
  });
  std::vector<Repeat> accepted;
  for (const Repeat& match : candidates) {
    if (std::ranges::all_of(accepted, [&](const Repeat& outer) {
          return !is_subsumed(match, outer) && fits_cleanly(match, outer);
        }))
      accepted.push_back(match);
  }
  return accepted;
}

}  // namespace skewline
