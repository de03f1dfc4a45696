#pragma once

#include <map>

#include "formats/device_profile.h"
#include "ir/module.h"
#include "partition/assignment.h"

namespace skewline {

/// Rewrites nodes that the device refuses into ones that it accepts, where that leaves fewer parts. Returns
/// how many of each type. The module has no functions.
std::map<std::string, int64_t> rewrite_for_device(Module& module, const DeviceProfile& profile);

/// For all nodes of the main graph, by position.
Assignment assign_by_profile(const Module& module, const DeviceProfile& profile);

/// "Conv", or "com.microsoft.Gelu".
std::string qualified_type(const Node& node);

}  // namespace skewline
