#pragma once

#include <span>
#include <string>
#include <vector>

#include "formats/device_profile.h"
#include "formats/part_file.h"

namespace skewline {

/// Which backend each node is meant for.
struct Assignment {
  /// All nodes on one backend.
  explicit Assignment(size_t nodes) : keys(nodes), reasons(nodes), is_avoidable(nodes) {}

  /// Keeps only these nodes, which are ascending.
  void narrow_to(const std::vector<int>& nodes);

  std::vector<std::string> backends{"cpu"};
  int default_key = 0;
  /// By node: an index into `backends`.
  std::vector<int> keys;
  /// By node: why it was singled out. Empty for the others.
  std::vector<std::string> reasons;
  /// By node: whether its reason forces no cut, since a rewrite would have removed it.
  std::vector<bool> is_avoidable;
  Offloading offloading{};
  std::vector<std::string> warnings;
};

/// What a rule may call a node.
struct NodeLabel {
  std::string op;
  std::string name;
  /// That of its first result.
  std::string result_name;
};

/// A name is matched exactly first, and then by the first glob that fits.
Assignment assign_by_rules(std::span<const NodeLabel> nodes, const PartFile& file);

}  // namespace skewline
