#pragma once

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/matmul/matmul_form.h"

namespace skewline::cpu {

/// Products whose right factor is not a constant matrix, up to a whole attention. Each task takes some rows
/// of one batch through every member, so scores never leave the cache, and Transposes are only strides.
Kernel load_batched_matmul(const MatMulForm& form);

}  // namespace skewline::cpu
