#pragma once

#include "backends/ort/library.h"

namespace skewline::ort {

/// Lets the library make only those of its rewrites that are known to keep results.
void allow_sound_optimizers(Ort::SessionOptions& options);

}  // namespace skewline::ort
