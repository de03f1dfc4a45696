#pragma once

#include "compiler/compile.h"

namespace skewline::compiled {

/// How a compiled file was used, if the model is one.
struct Origin {
  /// Lines for people to read.
  std::string description;
  /// It must be called before any kernel is loaded. Throws if the file is damaged.
  std::function<void()> finish_checks = [] {};
};

/// Takes the lowered graph of a compiled file, if that suits this process and these options. Any other model,
/// and else the file's portable graph, is prepared as usual.
Prepared open_or_prepare(ModelSource model, const SessionOptions& options, Origin& origin);

/// For a model that was prepared from the portable graph of a compiled file: lets it share the file's packed
/// weights, if those suit. Returns a line that says so, or nothing.
std::string adopt_packings(const Prepared& prepared, const SessionOptions& options);

}  // namespace skewline::compiled
