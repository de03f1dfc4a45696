#pragma once

#include <cstdint>

namespace skewline {

/// The floats that one core's second-level cache holds. Kernels size their blocks by it.
int64_t second_level_floats();

}  // namespace skewline
