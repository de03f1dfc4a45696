#pragma once

#include "backends/cpu/elementwise/element_ops.h"
#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/quantized/grid.h"

namespace skewline::cpu {

/// Whether a QuantizeLinear or a DequantizeLinear is between float32 and integers.
bool is_plain_quantizer(const Node& node);
/// Serves both, along any axis and in any blocks.
Thunk plan_plain_quantizer(const Node& node, const Shapes& shapes);

/// The loop of a kQuantize, a kDequantize or a kFlipSign.
std::optional<ElementOp> code_op_for(const Node& node);

/// Does what DynamicQuantizeLinear does. Without a pool it works on the calling thread.
Grid quantize_dynamically(const float* reals, int64_t count, uint8_t* codes, ThreadPool* pool);

}  // namespace skewline::cpu
