#pragma once

#include "compiler/compile.h"

namespace skewline::compiled {

/// Takes the lowered graph of a compiled file, if that suits this process and these options. Any other model,
/// and else the file's portable graph, is prepared as usual. For a compiled file, `origin` gets a line that
/// says which it was.
Prepared open_or_prepare(ModelSource model, const SessionOptions& options, std::string& origin);

/// For a model that was prepared from the portable graph of a compiled file: lets it share the file's packed
/// weights, if those suit. Returns a line that says so, or nothing.
std::string adopt_packings(const Prepared& prepared, const SessionOptions& options);

}  // namespace skewline::compiled
