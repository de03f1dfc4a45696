#pragma once

#include "backends/cpu/vector/gemm.h"

namespace skewline::cpu {

/// Whether a right factor has so few columns, as the last layer of a vocoder, that vectors are better filled
/// along the depth. `run` is the length of the left factor's dense runs.
bool is_narrow(int64_t columns, int64_t run);

/// As `gemm`, for a narrow factor. The job must have no `a_step` or `column_scales`. `room` is
/// for columns * depth floats.
void narrow_gemm(const Gemm& job, float* room);

}  // namespace skewline::cpu
