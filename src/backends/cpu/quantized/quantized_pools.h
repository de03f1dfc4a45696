#pragma once

#include "backends/cpu/kernels/kernel.h"

namespace skewline::cpu {

/// For kQuantizedMaxPool and kQuantizedAveragePool, whose windows each hold some of the input.
Thunk plan_quantized_pool(const Node& node, const Shapes& shapes);
Thunk plan_quantized_mean(const Node& node, const Shapes& shapes);

}  // namespace skewline::cpu
