#pragma once

#include "compiler/compile.h"

namespace skewline::compiled {

/// Takes the lowered graph of a compiled file, if that suits this process and these options. Any other model,
/// and else the file's portable graph, is prepared as usual. For a compiled file, `origin` gets a line that
/// says which it was.
Prepared open_or_prepare(ModelSource model, const SessionOptions& options, std::string& origin);

}  // namespace skewline::compiled
