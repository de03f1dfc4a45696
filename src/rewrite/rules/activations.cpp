#include <numbers>

#include "ir/dtype.h"
#include "rewrite/rules.h"

namespace skewline {
namespace {

constexpr Var x{"x"};

// ONNX Runtime has no double-precision kernel for the fused forms.
bool is_fusable(const Value& value) { return value.dtype == DType::Float32 || value.dtype == DType::Float16; }

Rule recognize_gelu() {
  const Pattern scaled = either({x / std::numbers::sqrt2, x * (1 / std::numbers::sqrt2)});
  return Rule("recognize-gelu", "x * (1 + erf(x / sqrt(2))) / 2 is Gelu")
      .match(product(x, op("Erf", {scaled}) + 1, 0.5))
      .since_opset(20)
      .replace([](const Match& m, Builder& b) { return is_fusable(*m[x]) ? b.op("Gelu", {m[x]}) : nullptr; });
}

Rule recognize_tanh_gelu() {
  constexpr double kCubic = 0.044715;
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Pattern cube = either({op("Pow", {x, 3}), x * x * x});
  const Pattern inner = either({(x + cube * kCubic) * kScale, product(x, kScale, product(x, x, kCubic) + 1)});
  return Rule("recognize-tanh-gelu", "The tanh approximation of Gelu is Gelu")
      .match(product(x, op("Tanh", {inner}) + 1, 0.5))
      .since_opset(20)
      .replace([](const Match& m, Builder& b) {
        return is_fusable(*m[x]) ? b.op("Gelu", {m[x]}, {{"approximate", "tanh"}}) : nullptr;
      });
}

Rule recognize_hard_swish() {
  const Var gate{"gate"};
  return Rule("recognize-hard-swish", "x * HardSigmoid(x) with a slope of 1/6 is HardSwish")
      .match(x * op("HardSigmoid", {x}).as(gate))
      .since_opset(14)
      .replace([=](const Match& m, Builder& b) {
        const Attributes& curve = m.node(gate).attributes;
        const bool fits =
            is_fusable(*m[x]) && curve.real("alpha", 0.2F) == 1.0F / 6 && curve.real("beta", 0.5F) == 0.5F;
        return fits ? b.op("HardSwish", {m[x]}) : nullptr;
      });
}

}  // namespace

RuleSet activation_rules() { return {recognize_gelu(), recognize_tanh_gelu(), recognize_hard_swish()}; }

}  // namespace skewline
