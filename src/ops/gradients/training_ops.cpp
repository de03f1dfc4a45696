#include "ops/gradients/training_ops.h"

#include "ops/axes.h"
#include "ops/families/arity.h"

namespace skewline {
namespace {

Shape attention_scores(const OpView& op) { return {op[0].dim(0), op[0].dim(1), op[0].dim(2), op[1].dim(2)}; }

void check_heads(const OpView& op) {
  for (const size_t slot : {0, 1, 2}) {
    if (op[slot].rank() != 4) fail("its input {} is {}, but needs four axes", slot, op[slot].to_string());
  }
  const Facts& query = op[0];
  const Facts& key = op[1];
  require_shape(op, 1, "keys", {query.dim(0), key.dim(1), key.dim(2), query.dim(3)});
  require_shape(op, 2, "values", {query.dim(0), key.dim(1), key.dim(2), Dim::unknown()});
  if (query.dim(1).is_constant() && key.dim(1).is_constant() &&
      (key.dim(1) == 0 || query.dim(1).value() % key.dim(1).value() != 0))
    fail("{} heads cannot share {} heads of keys", query.dim(1).value(), key.dim(1).value());
  const Type scores{DType::Float32, attention_scores(op)};
  if (op.has(3) && op[3].sizes() && scores.sizes() && !broadcasts_into(op[3], scores))
    fail("the mask {} does not fit the scores {}", op[3].to_string(), scores.to_string());
}

void head_attention(const OpView& op, std::span<Facts> out) {
  check_heads(op);
  out[0] = {{op[0].dtype, op[0].shape}};
  out[0].shape->back() = op[2].dim(3);
}

void head_attention_gradient(const OpView& op, std::span<Facts> out) {
  check_heads(op);
  for (size_t slot = 0; slot < out.size(); ++slot) out[slot] = {{op[slot].dtype, op[slot].shape}};
}

Dim head_attention_flops(const OpView& op, const Facts&) {
  return product(attention_scores(op)) * (op[0].dim(3) + op[2].dim(3)) * (op.node.is(kHeadAttention) ? 2 : 5);
}

// The forward node has checked the sizes of the weights.
void blocked_product_gradient(const OpView& op, std::span<Facts> out) {
  out[0] = {{op[0].dtype, op[0].shape}};
  if (out[0].shape) out[0].shape->back() = required_size(op, "K");
}

Dim blocked_product_gradient_flops(const OpView& op, const Facts& output) {
  return product(*output.shape) * required_size(op, "N") * 2;
}

}  // namespace

std::vector<OpInfo> training_ops() {
  return {
      {.type = kHeadAttention, .infer = head_attention, .flops = head_attention_flops},
      {.type = kHeadAttentionGradient, .infer = head_attention_gradient, .flops = head_attention_flops},
      {.type = kBlockedProductGradient,
       .infer = blocked_product_gradient,
       .flops = blocked_product_gradient_flops},
  };
}

}  // namespace skewline
