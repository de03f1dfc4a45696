#pragma once

#include <vector>

#include "outline/segments.h"
#include "outline/sequence.h"

namespace skewline {

/// Every class of isomorphic windows within the segments, overlapping ones too, in linear space.
struct SuffixTree {
  /// The windows at `starts[begin, end)` are a class at each length from `shortest` to `longest`.
  struct Branch {
    int begin = 0;
    int end = 0;
    int shortest = 0;
    int longest = 0;
    int first_start = INT32_MAX;
    int last_start = 0;
    /// Some two of the starts are no further apart than this.
    int gap = INT32_MAX;
  };

  SuffixTree(const Sequence& sequence, const Segments& segments);

  std::vector<int> starts;
  std::vector<Branch> branches;
};

}  // namespace skewline
