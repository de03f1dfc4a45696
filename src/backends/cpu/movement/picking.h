#pragma once

#include "backends/cpu/kernels/kernel.h"
#include "ops/axes.h"

namespace skewline::cpu {

/// The layout of a slice within a tensor of these strides.
StridedLayout sliced(Sizes strides, std::span<const SliceRange> ranges);

/// Copies one value of the frame into another, which is dense.
Thunk plan_copy(Slot from, Slot to, const Sizes& sizes, const StridedLayout& layout, DType dtype);

}  // namespace skewline::cpu
