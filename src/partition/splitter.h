#pragma once

#include <map>
#include <string>
#include <vector>

#include "partition/assignment.h"
#include "partition/dataflow/partition.h"

namespace skewline {

/// The flags of `skewline split`. An empty string is a flag that is not given.
struct SplitOptions {
  int stages = 0;
  std::string max_weights{};
  std::vector<std::string> cuts{};
  std::string part_file{};
  std::string backends{};
  std::string default_backend{};
  std::string device_profile{};
  bool merges_islands = false;
  std::string costs{};
  std::map<std::string, int64_t> hints{};

  /// Throws an OptionError if two contradict each other.
  void check() const;
};

/// Divides by cuts or into stages, then by backend, and then by weights. Where it moves a node to another
/// backend, or sees cause for a warning, it says so in `assignment`. The nodes of `flow` are in an order that
/// can be run.
Partition split_dataflow(const Dataflow& flow, Assignment& assignment, const SplitOptions& options);

}  // namespace skewline
