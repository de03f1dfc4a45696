#include "backends/cpu/gradients/gradient_kernels.h"

#include "ops/gradients/training_ops.h"

namespace skewline::cpu {

std::vector<KernelInfo> gradient_kernels() {
  // The gradient rules make these nodes only in the forms that the kernels take.
  const auto has_float32_data = [](const Node& node) { return is_float32(node.input(0)); };
  return {{{kHeadAttention}, has_float32_data, load_nothing<plan_head_attention>},
          {{kHeadAttentionGradient}, has_float32_data, load_nothing<plan_head_attention_gradient>},
          {{kBlockedProductGradient}, has_float32_data, load_nothing<plan_blocked_product_gradient>}};
}

}  // namespace skewline::cpu
