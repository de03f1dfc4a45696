#pragma once

#include <map>
#include <unordered_set>

#include "formats/device_profile.h"
#include "ir/module.h"
#include "ops/evaluator.h"
#include "partition/assignment.h"

namespace skewline {

struct DeviceRewrites {
  /// How many nodes of each type were rewritten.
  std::map<std::string, int64_t> counts;
  /// Those that could have been, but that share a part with a node that could not.
  std::unordered_set<const Node*> spared;
};

/// Rewrites nodes that the device refuses into ones that it accepts, where that leaves fewer parts. The
/// module has no functions.
DeviceRewrites rewrite_for_device(Module& module, const DeviceProfile& profile, const Evaluator& evaluator);

/// For all nodes of the main graph, by position.
Assignment assign_by_profile(const Module& module, const DeviceProfile& profile,
                             const DeviceRewrites& rewrites);

}  // namespace skewline
