#pragma once

#include "base/function_ref.h"
#include "ir/graph.h"

namespace skewline {

/// Gives the inputs of a Loop's or a Scan's body the sizes that provably hold on every trip, and calls
/// `infer` for the facts of its nodes. It guesses that a carried value keeps its shape, and starts again with
/// less where that is not borne out.
void infer_loop_body(const Node& loop, FunctionRef<void(Graph&)> infer);

}  // namespace skewline
