#include <cmath>
#include <numbers>

#include "ir/dtype.h"
#include "ir/elements.h"
#include "rewrite/equivalences/formula.h"
#include "rewrite/equivalences/spellings.h"

namespace skewline {
namespace {

constexpr Var kX{"x"}, kY{"y"}, kAlpha{"alpha"}, kBeta{"beta"};

/// Three factors, grouped in any way.
Formula triple(const Formula& a, const Formula& b, const Formula& c) {
  return one_of({(a * b) * c, (a * c) * b, (b * c) * a});
}

/// By squaring.
Formula power(const Formula& x, int exponent) {
  if (exponent == 1) return x;
  if (exponent % 2 == 1) return power(x, exponent - 1) * x;
  const Formula root = power(x, exponent / 2);
  return root * root;
}

std::vector<Equation> equations() {
  constexpr int kHighestPower = 8;
  const Formula x = kX;
  const Formula y = kY;
  const Formula above = call("Relu", {x});
  const Formula below = call("Relu", {call("Neg", {x})});
  std::vector<Equation> all{
      gelu_equation(),
      tanh_gelu_equation(),
      hard_swish_equation(),
      {"hard-sigmoid", call("HardSigmoid", {x}, {{"alpha", kAlpha}, {"beta", kBeta}}),
       call("Clip", {x * parameter(kAlpha) + parameter(kBeta), 0, 1})},
      {"swish", call("Swish", {x}), x * call("Sigmoid", {x})},
      {"mish", call("Mish", {x}), x * call("Tanh", {call("Softplus", {x})})},
      {"leaky-relu", call("LeakyRelu", {x}, {{"alpha", kAlpha}}), above - below * parameter(kAlpha)},
      {"absolute", call("Abs", {x}), above + below},
      {"negation", call("Neg", {x}), one_of({x * -1, 0 - x})},
      {"difference", x - y, x + call("Neg", {y})},
      {"reciprocal", call("Reciprocal", {x}), 1 / x},
      {"quotient", x / y, x * call("Reciprocal", {y})},
      {"root", call("Pow", {x, 0.5}), call("Sqrt", {x})},
      {"inverse", call("Pow", {x, -1}), call("Reciprocal", {x})},
      {"inverse-root", call("Pow", {x, -0.5}), call("Reciprocal", {call("Sqrt", {x})})},
  };
  for (int exponent = 2; exponent <= kHighestPower; ++exponent)
    all.push_back({"power", call("Pow", {x, static_cast<double>(exponent)}), power(x, exponent)});
  return all;
}

/// Whether both a number and its reciprocal keep their precision in that type.
bool is_invertible(double number, DType dtype) {
  const double limit = dtype == DType::Float16 ? 1e4 : 1e37;
  return std::abs(number) < limit && std::abs(number) > 1 / limit;
}

bool has_invertible_elements(const Value& value) {
  const auto numbers = value.is_constant() ? numbers_of(value.tensor) : std::nullopt;
  return numbers &&
         std::ranges::all_of(*numbers, [&](double number) { return is_invertible(number, value.dtype); });
}

/// A product with a constant as a quotient.
Replacement divide_instead(Node& node, Builder& b) {
  for (const size_t slot : {1, 0}) {
    if (is_float(node.input(slot)->dtype) && has_invertible_elements(*node.input(slot)))
      return b.op("Div", {node.input(1 - slot), b.op("Reciprocal", {node.input(slot)})});
  }
  return {};
}

/// `rule`, but not for a quotient by a constant that is too near 0 or too far from it.
Rule with_safe_divisors(const Rule& rule) {
  return Rule(rule).replace([=](Node& node, Builder& b) {
    const bool is_unsafe =
        node.is("Div") && node.input(1)->is_constant() && !has_invertible_elements(*node.input(1));
    return is_unsafe ? Replacement() : rule.apply(b);
  });
}

/// The other way would let the slopes enlarge the data, which PRelu does not.
Replacement spell_out_prelu(Node& node, Builder& b) {
  if (!is_float(node.input(0)->dtype)) return {};
  Value* below = b.op("Relu", {b.op("Neg", {node.input(0)})});
  return b.op("Sub", {b.op("Relu", {node.input(0)}), b.op("Mul", {below, node.input(1)})});
}

Replacement add_in_turn(Node& node, Builder& b) {
  Value* sum = node.input(0);
  for (size_t slot = 1; slot < node.inputs().size(); ++slot) sum = b.op("Add", {sum, node.input(slot)});
  if (node.is("Sum")) return sum;
  return b.op("Div", {sum, float_scalar(sum->dtype, static_cast<double>(node.inputs().size()), b)});
}

/// `x` held between two scalars, of which one may be null.
struct Clamp {
  Value* x;
  Value* low;
  Value* high;
};

std::optional<Clamp> read_clamp(const Node& node, Builder& b) {
  Value* x = node.input(0);
  if (!is_float(x->dtype)) return std::nullopt;
  if (node.is("Relu")) return Clamp{x, float_scalar(x->dtype, 0, b), nullptr};
  if (node.is("Clip")) {
    const auto bound = [&](const char* attribute, size_t slot) {
      const auto* number = node.attributes.find<float>(attribute);
      return number ? float_scalar(x->dtype, *number, b) : node.input(slot);
    };
    return Clamp{x, bound("min", 1), bound("max", 2)};
  }
  if (node.inputs().size() != 2) return std::nullopt;
  const size_t slot = node.input(0)->is_constant() ? 0 : 1;
  if (!node.input(slot)->is_constant() || !acts_as_scalar(*node.input(slot), node)) return std::nullopt;
  Value* bound = b.constant(node.input(slot)->tensor.reshaped({}));
  return node.is("Max") ? Clamp{node.input(1 - slot), bound, nullptr}
                        : Clamp{node.input(1 - slot), nullptr, bound};
}

Replacement write_relu(const Clamp& clamp, Builder& b) {
  if (!clamp.low || single_number(clamp.low->tensor) != 0.0) return {};
  Value* result = b.op("Relu", {clamp.x});
  return clamp.high ? b.op("Min", {result, clamp.high}) : result;
}

Replacement write_clip(const Clamp& clamp, Builder& b) {
  if (b.opset() >= 11)
    return clamp.high ? b.op("Clip", {clamp.x, clamp.low, clamp.high}) : b.op("Clip", {clamp.x, clamp.low});
  Attributes bounds;
  for (const auto& [name, bound] : {std::pair("min", clamp.low), std::pair("max", clamp.high)}) {
    if (!bound) continue;
    const auto number = single_number(bound->tensor);
    if (!number || static_cast<float>(*number) != *number) return {};
    bounds.set(name, static_cast<float>(*number));
  }
  return b.op("Clip", {clamp.x}, std::move(bounds));
}

Replacement write_max_and_min(const Clamp& clamp, Builder& b) {
  // Before opset 8 they do not broadcast.
  if (b.opset() < 8) return {};
  Value* result = clamp.low ? b.op("Max", {clamp.x, clamp.low}) : clamp.x;
  return clamp.high ? b.op("Min", {result, clamp.high}) : result;
}

}  // namespace

Equation gelu_equation() {
  const Formula x = kX;
  const Formula scaled = one_of({x * (1 / std::numbers::sqrt2), x / std::numbers::sqrt2});
  return {"gelu", call("Gelu", {x}), triple(x, 0.5, call("Erf", {scaled}) + 1)};
}

Equation tanh_gelu_equation() {
  constexpr double kCubic = 0.044715;
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Formula x = kX;
  const Formula cube = one_of({x * x * x, call("Pow", {x, 3})});
  const Formula inner = one_of({(x + cube * kCubic) * kScale, triple(x, kScale, triple(x, x, kCubic) + 1)});
  return {"tanh-gelu", call("Gelu", {x}, {{"approximate", "tanh"}}),
          triple(x, 0.5, call("Tanh", {inner}) + 1)};
}

Equation hard_swish_equation() {
  const Formula x = kX;
  return {"hard-swish", call("HardSwish", {x}),
          x * call("HardSigmoid", {x}, {{"alpha", 1.0 / 6}, {"beta", 0.5}})};
}

RuleSet arithmetic_spellings() {
  RuleSet rules = spellings<Clamp>("clamp", {"Relu", "Clip", "Max", "Min"}, read_clamp,
                                   {write_clip, write_relu, write_max_and_min});
  for (const auto& [name, brief, spelled_out] : equations())
    rules.push_back(with_safe_divisors(brief.into(spelled_out, name, "", is_float)));
  return concatenate({rules,
                      arithmetic_recognitions(),
                      {spell_out("Mul", divide_instead), spell_out("PRelu", spell_out_prelu),
                       spell_out("Sum", add_in_turn), spell_out("Mean", add_in_turn)}});
}

RuleSet arithmetic_recognitions() {
  RuleSet rules;
  for (const auto& [name, brief, spelled_out] : equations())
    rules.push_back(spelled_out.into(brief, name, "", is_float));
  return rules;
}

}  // namespace skewline
