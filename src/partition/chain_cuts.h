#pragma once

#include <cstddef>
#include <vector>

namespace skewline {

/// Nodes in a fixed order, to be cut into runs.
struct Chain {
  std::vector<double> costs;
  /// What a cut before node i costs each of its two sides; infinite where there must be none. Element 0 is
  /// unused.
  std::vector<double> cut_costs;
};

/// The first node of each of `speeds.size()` runs, none empty, such that the slowest is as fast as it can be.
/// A run takes its nodes' costs over its speed, plus its cuts. Empty if there are too few places to cut.
std::vector<size_t> cut_chain(const Chain& chain, const std::vector<double>& speeds);

}  // namespace skewline
