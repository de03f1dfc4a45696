#pragma once

#include <optional>
#include <vector>

#include "ops/op_info.h"

// A size in a Reshape's target that turns out to be 0 copies the data's size on that axis. So a computed size
// is the result's only where that copy would be 0 too, or would make the run fail.
namespace skewline {

/// The sizes that are not 0 in any run that has come this far through a graph.
class NonzeroSizes {
 public:
  /// Notes what the node, which has its facts, fails without.
  void learn_from(const Node& node);
  /// Provably so.
  bool contains(const Dim& size) const;

 private:
  void add(const Dim& size);

  std::vector<Dim> known_;
};

/// The shape of a Reshape's result, or nothing if its rank is not known. Throws if the target cannot be
/// right.
std::optional<Shape> reshaped(const OpView& reshape, const NonzeroSizes& nonzero = {});

}  // namespace skewline
