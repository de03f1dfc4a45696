#pragma once

#include "backends/backend.h"

namespace skewline {

/// ONNX Runtime's own kernels alone, with all their faults, which makes it an independent check of ours.
std::unique_ptr<Program> compile_as_oracle(Module model, Device& device);

}  // namespace skewline
