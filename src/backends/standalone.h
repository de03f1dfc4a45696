#pragma once

#include "backends/backend.h"

// Runs nodes on our kernels apart from any session.
namespace skewline {

/// Lowers and compiles a module all of whose nodes the cpu backend supports.
std::unique_ptr<Program> lower_and_compile(Module module, Device& device);

/// Folds on our kernels where there is one, and otherwise in ONNX Runtime. It is for tools that write files,
/// since a session must not open ONNX Runtime unless it runs a part there.
const Evaluator& evaluator_with_fallback();

}  // namespace skewline
