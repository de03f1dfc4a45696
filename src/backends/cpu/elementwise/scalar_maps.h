#pragma once

#include <string_view>

#include "backends/cpu/vector/map.h"
#include "skewline/tensor.h"

// The elementwise loops that are not worth vectors: integers, float64, masks, and functions that models use
// on small tensors.
namespace skewline::cpu {

/// `dtype` is that of the operands. Null if there is no such loop.
MapFunction find_scalar_map(std::string_view name, DType dtype);
MapFunction find_power(DType base, DType exponent);
MapFunction find_cast(DType from, DType to);

}  // namespace skewline::cpu
