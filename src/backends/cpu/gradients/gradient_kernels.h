#pragma once

#include "backends/cpu/kernels/kernel.h"

// The kernels of the operators in ops/gradients/training_ops.h.
namespace skewline::cpu {

Thunk plan_head_attention(const Node& node, const Shapes& shapes);
Thunk plan_head_attention_gradient(const Node& node, const Shapes& shapes);
Thunk plan_blocked_product_gradient(const Node& node, const Shapes& shapes);

}  // namespace skewline::cpu
