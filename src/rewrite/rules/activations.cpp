#include "rewrite/equivalences/formula.h"
#include "rewrite/rules.h"

namespace skewline {
namespace {

// ONNX Runtime has no double-precision kernel for the fused forms.
bool is_fusable(DType dtype) { return dtype == DType::Float32 || dtype == DType::Float16; }

Rule recognize(const Equation& equation, std::string summary, int since_opset) {
  return equation.spelled_out
      .into(equation.brief, "recognize-" + equation.name, std::move(summary), is_fusable)
      .since_opset(since_opset);
}

}  // namespace

RuleSet activation_rules() {
  return {recognize(gelu_equation(), "x * (1 + erf(x / sqrt(2))) / 2 is Gelu", 20),
          recognize(tanh_gelu_equation(), "The tanh approximation of Gelu is Gelu", 20),
          recognize(hard_swish_equation(), "x * HardSigmoid(x) with a slope of 1/6 is HardSwish", 14)};
}

}  // namespace skewline
