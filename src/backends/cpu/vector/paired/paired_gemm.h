// A product with a third fewer multiplications, for cores whose adders idle beside their multiply-adds.
//
// Winograd (1968) found that a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1. The last two terms belong to
// a row and to a column, so they are summed once for each, as its *correction*. Two of every three terms are
// paired like this, which keeps two adders and two multipliers busy. No row's values reach another's results.
#pragma once

#include "backends/cpu/vector/gemm.h"

namespace skewline::cpu {

/// As `gemm`, for an `a` that `scale_rows` wrote, and panels that `scale_panel` gave the `column_scales` and
/// `corrections`. Uneven rows and panels are multiplied term by term. The job must have no `runs`, `a_step`
/// or `panel_depth`.
void paired_gemm(const Gemm& job, const float* corrections);

}  // namespace skewline::cpu
