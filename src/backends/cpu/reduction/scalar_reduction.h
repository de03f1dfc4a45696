#pragma once

#include "backends/cpu/kernels/kernel.h"

namespace skewline::cpu {

/// ReduceSum, ReduceMean, ReduceProd, ReduceMax or ReduceMin, on any type that C++ has.
Thunk plan_scalar_reduction(const Node& node, const Shapes& shapes);

}  // namespace skewline::cpu
