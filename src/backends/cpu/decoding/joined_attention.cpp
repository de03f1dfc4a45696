#include "backends/cpu/decoding/joined_attention.h"

#include <cmath>

#include "ir/elements.h"
#include "ops/axes.h"

namespace skewline::cpu {

Value* unscaled(const Value* value, double& scale) {
  const Node* node = value->producer();
  if (!node || (!node->is("Mul") && !node->is("Div"))) return nullptr;
  for (size_t slot = node->is("Div") ? 1 : 0; slot < 2; ++slot) {
    if (const auto factor = single_number(node->input(slot)->tensor)) {
      scale *= node->is("Div") ? 1 / *factor : *factor;
      return node->input(1 - slot);
    }
  }
  return nullptr;
}

namespace {

bool transposes_matrices(const Node& node) {
  Ints swapped = axes_between(0, node.output()->rank());
  if (swapped.size() < 2) return false;
  std::swap(swapped.back(), swapped.end()[-2]);
  return permutation_of(OpView(node)) == swapped;
}

/// Keys or values on their way from the cache to a product.
struct CacheRead {
  /// Follows them back through the views and the Expand that repeat heads, and through a Transpose of
  /// matrices.
  explicit CacheRead(const Value* value) {
    while (const Node* node = value->producer()) {
      if (const Value* source = unscaled(value, scale)) {
        value = source;
        continue;
      }
      if (node->is("Transpose")) {
        if (!transposes_matrices(*node)) return;
        is_transposed = !is_transposed;
      } else if (node->is("Expand")) {
        // Each head is repeated for its neighbours, on an axis after that of the heads.
        if (node->input(0)->rank() != 5 || node->input(0)->dim(2) != 1) return;
      } else if (!has_trait(*node, Trait::View)) {
        const Value* past = node->input(0);
        if (node->is("Concat") && node->inputs().size() == 2 && !past->producer() && !past->is_constant() &&
            past->rank() == 4 && resolve_axis(node->attributes.integer("axis", 0), 4) == 2)
          concat = node;
        return;
      }
      value = node->input(0);
    }
  }

  const Node* concat = nullptr;
  bool is_transposed = false;
  double scale = 1;
};

/// The product of queries and keys that `scores` are, once scaled and masked. Null if they are anything else.
const Node* first_product(const Value* scores, double& scale, int depth = 0) {
  constexpr int kMostSteps = 6;
  const Node* node = scores->producer();
  if (!node || depth > kMostSteps) return nullptr;
  if (node->is("MatMul")) return CacheRead(node->input(1)).concat ? node : nullptr;
  if (const Value* source = unscaled(scores, scale)) return first_product(source, scale, depth + 1);
  if (has_trait(*node, Trait::View)) return first_product(node->input(0), scale, depth + 1);
  if (!node->is("Add") && !node->is("Where")) return nullptr;
  for (const Value* operand : node->inputs()) {
    double inner = scale;
    if (const Node* product = first_product(operand, inner, depth + 1)) {
      scale = inner;
      return product;
    }
  }
  return nullptr;
}

/// PyTorch makes zeros of a row that sees nothing, which a causal mask never has.
const Node* softmax_behind(const Value* weights) {
  if (const Node* guard = weights->producer("Where")) {
    const Node* test = guard->input(0)->producer("IsNaN");
    if (test && test->input(0) == guard->input(2)) weights = guard->input(2);
  }
  while (weights->producer() && has_trait(*weights->producer(), Trait::View))
    weights = weights->producer()->input(0);
  const Node* softmax = weights->producer("Softmax");
  return softmax && weights->shape && softmax_axes(OpView(*softmax)).first == weights->rank() - 1 ? softmax
                                                                                                  : nullptr;
}

}  // namespace

std::optional<JoinedAttention> JoinedAttention::ending_at(const Node& product) {
  const Node* softmax = softmax_behind(product.input(0));
  double scale = 1;
  const Node* scores = softmax ? first_product(softmax->input(0), scale) : nullptr;
  if (!scores || product.output()->dtype != DType::Float32) return std::nullopt;
  const CacheRead keys(scores->input(1));
  const CacheRead values(product.input(1));
  if (!values.concat || !keys.is_transposed || values.is_transposed || values.scale != 1) return std::nullopt;
  Value* query = scores->input(0);
  while (Value* source = unscaled(query, scale)) query = source;
  scale *= keys.scale;

  const Value& past = *keys.concat->input(0);
  const Value& past_values = *values.concat->input(0);
  const int rank = query->rank();
  if ((rank != 3 && rank != 4) || (product.output()->rank() != 3 && product.output()->rank() != 4) ||
      past.dim(1) != past_values.dim(1) || past.dim(3) != past_values.dim(3) ||
      query->dim(-1) != past.dim(3) || !query->dim(-3).is_constant() || !past.dim(1).is_constant() ||
      !past.dim(3).is_constant() || past.dim(1) == 0 || query->dim(-3).value() % past.dim(1).value() != 0 ||
      !std::isnormal(static_cast<float>(scale)))
    return std::nullopt;
  return JoinedAttention{query,
                         keys.concat->input(1),
                         values.concat->input(1),
                         query->dim(-3).value(),
                         past.dim(1).value(),
                         past.dim(3).value(),
                         static_cast<float>(scale),
                         keys.concat,
                         values.concat,
                         scores,
                         softmax};
}

}  // namespace skewline::cpu
