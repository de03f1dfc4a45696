#pragma once

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/matmul/matmul_form.h"

namespace skewline::cpu {

/// Whether the node multiplies rows by one matrix that is not a constant, such as a weight that is being
/// trained.
bool has_computed_matrix(const MatMulForm& form);

Kernel load_computed_matmul(const Node& node, const MatMulForm& form);

}  // namespace skewline::cpu
