#pragma once

#include "compiler/compile.h"
#include "ir/copy.h"

namespace skewline {

/// `prepare`, for a module that has been read, checked and then changed in memory. It has no functions, and
/// all open sizes of its inputs have names. Any output after the first is a cache.
inline Prepared prepare_adapted(const Module& adapted) {
  Prepared prepared{clone(adapted), Signature(*adapted.graph), {}, ModelFiles(*adapted.graph)};
  for (size_t output = 1; output < adapted.graph->outputs().size(); ++output)
    prepared.state_outputs.push_back(output);
  PassRunner(prepared.module)("simplify", simplify_for_running);
  prepared.files.release_pages();
  return prepared;
}

}  // namespace skewline
