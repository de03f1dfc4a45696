#include <numbers>

#include "autodiff/gradient_rule.h"
#include "ir/elements.h"

namespace skewline::train {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

/// For an operator of one input, from the gradient of its result, the input and the result.
template <auto gradient>
void unary(Backward& g) {
  g.give(0, gradient(g.dy(), g.x(), g.y()));
}

void add(Backward& g) {
  const size_t count = g.node().inputs().size();
  const Term each = g.dy() * (g.node().is("Mean") ? 1.0 / static_cast<double>(count) : 1);
  for (size_t slot = 0; slot < count; ++slot) g.give_summed(slot, each);
}

void subtract(Backward& g) {
  g.give_summed(0, g.dy());
  g.give(1, -sum_to(g.dy(), g.x(1)));
}

void multiply(Backward& g) {
  g.give_summed(0, g.dy() * g.x(1));
  g.give_summed(1, g.dy() * g.x(0));
}

void divide(Backward& g) {
  const Term quotient = g.dy() / g.x(1);
  g.give_summed(0, quotient);
  g.give(1, -sum_to(quotient * g.y(), g.x(1)));
}

void modulo(Backward& g) {
  g.give_summed(0, g.dy());
  g.give_summed(1, g.dy() * op("Round", {(g.y() - g.x(0)) / g.x(1)}));
}

void power(Backward& g) {
  const Term base = g.x(0);
  if (const auto known = single_number(g.x(1)->tensor); known == 2.0 || known == 3.0) {
    g.give_summed(0, g.dy() * (known == 2.0 ? base : base * base) * *known);
    return;
  }
  const Term exponent = cast(g.x(1), base->dtype);
  const Term slope = exponent * op("Pow", {base, exponent + -1});
  g.give_summed(0, g.dy() * except_where(equal(exponent, exponent.number(0)), slope));
  const Term growth = except_where(equal(base, base.number(0)), g.y() * op("Log", {base}));
  if (g.wants(1)) g.give_summed(1, cast(g.dy() * growth, g.x(1)->dtype));
}

/// Among equal operands the first wins.
void extreme(Backward& g) {
  Term unclaimed = g.dy();
  for (size_t slot = 0; slot < g.node().inputs().size(); ++slot) {
    const Term wins = equal(g.x(slot), g.y());
    g.give_summed(slot, only_where(wins, unclaimed));
    unclaimed = except_where(wins, unclaimed);
  }
}

void select(Backward& g) {
  g.give_summed(1, only_where(g.x(0), g.dy()));
  g.give_summed(2, except_where(g.x(0), g.dy()));
}

void clip(Backward& g) {
  Term passed = g.dy();
  const auto bound = [&](size_t slot) { return reshape(g.x(slot), passed.integers({})); };
  const auto stop = [&](size_t slot, Term is_past) {
    const Term caught = sum(only_where(is_past, passed), axes_between(0, passed->rank()), false);
    g.give(slot, reshape(caught, sizes_of(g.x(slot))));
    passed = except_where(is_past, passed);
  };
  // The upper bound is applied last.
  if (g.x(2)) stop(2, (g.x(1) ? op("Max", {g.x(), bound(1)}) : g.x()) > bound(2));
  if (g.x(1)) stop(1, g.x() < bound(1));
  g.give(0, passed);
}

void leaky_relu(Backward& g) {
  const Term slope = g.x(1) ? g.x(1) : g.x().number(g.attributes().real("alpha", 0.01F));
  g.give(0, where(g.x() > 0, g.dy(), g.dy() * slope));
  g.give_summed(1, except_where(g.x() > 0, g.dy() * g.x()));
}

void elu(Backward& g) {
  g.give(0, where(g.x() > 0, g.dy(), g.dy() * (g.y() + g.attributes().real("alpha", 1))));
}

// ONNX's definition takes the exponential of all elements, and its overflow would make gradients NaN.
void selu(Backward& g) {
  const double gain = g.attributes().real("gamma", 1.0507010F);
  g.give(0,
         where(g.x() > 0, g.dy() * gain, g.dy() * (g.y() + gain * g.attributes().real("alpha", 1.6732632F))));
}

void hard_sigmoid(Backward& g) {
  g.give(0, only_where(g.y() > 0, only_where(g.y() < 1, g.dy() * g.attributes().real("alpha", 0.2F))));
}

Term hard_swish(Term dy, Term x, Term) {
  return only_where(x > -3, where(x < 3, dy * (x * (1.0 / 3) + 0.5), dy));
}

void swish(Backward& g) {
  const Term scaled = g.x() * g.attributes().real("alpha", 1);
  const Term gate = op("Sigmoid", {scaled});
  g.give(0, g.dy() * (gate * (scaled * (1 - gate) + 1)));
}

void gelu(Backward& g) {
  const Term x = g.x();
  if (g.attributes().string("approximate", "none") != "tanh") {
    const Term density = op("Exp", {x * x * -0.5}) * (inv_sqrtpi / sqrt2);
    g.give(0, g.dy() * (op("Erf", {x * (1 / sqrt2)}) * 0.5 + 0.5 + x * density));
    return;
  }
  constexpr double kScale = sqrt2 * inv_sqrtpi;
  constexpr double kCubic = 0.044715 * kScale;
  const Term square = x * x;
  const Term curve = op("Tanh", {x * (square * kCubic + kScale)});
  g.give(0, g.dy() * ((curve + 1) * (x * (1 - curve) * (square * (1.5 * kCubic) + kScale / 2) + 0.5)));
}

void dropout(Backward& g) {
  if (!g.x(2)) return g.give(0, g.dy());
  const Term ratio = g.x(1) ? cast(g.x(1), g.x()->dtype) : g.x().number(0.5);
  g.give(0, only_where(g.second_output(), g.dy() / (1 - only_where(g.x(2), ratio))));
}

}  // namespace

std::vector<GradientRule> elementwise_gradients() {
  constexpr size_t kAll = GradientRule::kAllInputs;
  return {
      {{"Add", "Sum", "Mean"}, kAll, add},
      {{"Sub"}, 2, subtract},
      {{"Mul"}, 2, multiply},
      {{"Div"}, 2, divide},
      {{"Mod"}, 2, modulo},
      {{"Pow"}, 2, power},
      {{"Max", "Min"}, kAll, extreme},
      {{"Where"}, 3, select},
      {{"Clip"}, 3, clip},
      {{"LeakyRelu", "PRelu"}, 2, leaky_relu},
      {{"Elu"}, 1, elu},
      {{"Selu"}, 1, selu},
      {{"HardSigmoid"}, 1, hard_sigmoid},
      {{"HardSwish"}, 1, unary<hard_swish>},
      {{"Swish"}, 1, swish},
      {{"Gelu"}, 1, gelu},
      {{"Dropout"}, 1, dropout},
      {{"Identity", "Cast", "CastLike"}, 1, unary<[](Term dy, Term x, Term) { return cast(dy, x->dtype); }>},
      {{"Neg"}, 1, unary<[](Term dy, Term, Term) { return -dy; }>},
      {{"Abs"}, 1, unary<[](Term dy, Term x, Term) { return where(x > 0, dy, only_where(x < 0, -dy)); }>},
      {{"Relu"}, 1, unary<[](Term dy, Term, Term y) { return only_where(y > 0, dy); }>},
      {{"Sqrt"}, 1, unary<[](Term dy, Term, Term y) { return dy / y * 0.5; }>},
      {{"Reciprocal"}, 1, unary<[](Term dy, Term, Term y) { return -(dy * y * y); }>},
      {{"Exp"}, 1, unary<[](Term dy, Term, Term y) { return dy * y; }>},
      {{"Log"}, 1, unary<[](Term dy, Term x, Term) { return dy / x; }>},
      {{"Erf"},
       1,
       unary<[](Term dy, Term x, Term) { return dy * op("Exp", {-(x * x)}) * (2 * inv_sqrtpi); }>},
      {{"Tanh"}, 1, unary<[](Term dy, Term, Term y) { return dy * (1 - y * y); }>},
      {{"Sigmoid"}, 1, unary<[](Term dy, Term, Term y) { return dy * y * (1 - y); }>},
      {{"Softplus"}, 1, unary<[](Term dy, Term x, Term) { return dy * op("Sigmoid", {x}); }>},
      {{"Sin"}, 1, unary<[](Term dy, Term x, Term) { return dy * op("Cos", {x}); }>},
      {{"Cos"}, 1, unary<[](Term dy, Term x, Term) { return -(dy * op("Sin", {x})); }>},
      // Flat wherever they have a slope.
      {{"Floor", "Ceil", "Round", "Sign", "EyeLike", "RandomNormalLike", "RandomUniformLike"}},
  };
}

}  // namespace skewline::train
