#include "ir/elements.h"
#include "ops/axes.h"
#include "rewrite/rules.h"

namespace skewline {
namespace {

Pattern perhaps_scaled(const Pattern& value, Var factor) { return either({value * scalar(factor), value}); }

double factor_of(const Match& m, Var factor) {
  return m[factor] ? single_number(m[factor]->tensor).value() : 1;
}

/// Runtimes broadcast a mask over batches and heads, but not over queries or keys.
bool is_whole_mask(const Value& mask, const Type& scores) {
  return mask.rank() >= 2 && broadcasts_into(mask, scores) && mask.dim(-1) == scores.dim(-1) &&
         mask.dim(-2) == scores.dim(-2);
}

Rule recognize_attention() {
  const Var q{"q"}, k{"k"}, v{"v"}, turned{"turned"}, mask{"mask"}, weights{"weights"};
  const Var q_factor{"q_factor"}, k_factor{"k_factor"}, factor{"factor"}, divisor{"divisor"};
  const Pattern product =
      op("MatMul", {perhaps_scaled(q, q_factor), op("Transpose", {perhaps_scaled(k, k_factor)}).as(turned)});
  const Pattern scores = either({product / scalar(divisor), perhaps_scaled(product, factor)});
  return Rule("recognize-attention", "softmax(Q K^T * scale + mask) V over batches and heads is Attention")
      .match(op("MatMul", {op("Softmax", {either({scores + mask, scores})}).as(weights), v}))
      .since_opset(23)
      .replace([=](const Match& m, Builder& b) -> Replacement {
        const auto is_aligned = [&](const Value* x) {
          return x->rank() == 4 && x->dim(0) == m[q]->dim(0) && x->dim(1) == m[q]->dim(1);
        };
        if (m[q]->dtype != DType::Float32 || !is_aligned(m[q]) || !is_aligned(m[turned]) ||
            !is_aligned(m[v]) || m[weights]->rank() != 4)
          return {};
        const double scale =
            factor_of(m, q_factor) * factor_of(m, k_factor) * factor_of(m, factor) / factor_of(m, divisor);
        // The operator takes the root of its scale.
        if (!(scale > 1e-30 && scale < 1e30) || softmax_axes(OpView(m.node(weights))).first != 3) return {};
        const Type unmasked{DType::Float32,
                            Shape{m[q]->dim(0), m[q]->dim(1), m[q]->dim(2), m[turned]->dim(3)}};
        if (m[mask] && !is_whole_mask(*m[mask], unmasked)) return {};
        Ints order = permutation_of(OpView(m.node(turned))).value();
        std::swap(order[2], order[3]);
        std::vector<Value*> inputs{m[q], b.transpose(m[k], order), m[v]};
        if (m[mask]) inputs.push_back(m[mask]);
        return b.op("Attention", inputs, {{"scale", static_cast<float>(scale)}});
      });
}

}  // namespace

RuleSet attention_rules() { return {recognize_attention()}; }

}  // namespace skewline
