#pragma once

#include "ir/module.h"
#include "skewline/session.h"

namespace skewline {

/// Makes one sealed node of each part whose backend has a runner. The module was joined from the parts that
/// `list` names, and has been inferred, so the node's results keep all that is known of their sizes.
void seal_parts(Module& module, const std::filesystem::path& list, const RunnerFactories& runners);

}  // namespace skewline
