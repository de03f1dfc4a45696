#include <map>

#include "autodiff/gradient_rule.h"
#include "base/text.h"
#include "ops/shapes/einsum.h"

namespace skewline::train {
namespace {

Term product(Term a, Term b) { return op("MatMul", {a, b}); }

/// The gradient of a matrix `right` that all the rows of `left` were multiplied by. Where that is a
/// transposed weight, so is the result, and the two Transposes cancel.
Term right_gradient(Term left, Term right, Term dy) {
  const Term rows = flatten(left, left->rank() - 1);
  const Term row_gradients = flatten(dy, dy->rank() - 1);
  return right->producer("Transpose") ? transpose(product(transpose(row_gradients), rows))
                                      : product(transpose(rows), row_gradients);
}

void matmul(Backward& g) {
  // A vector is one row on the left, and one column on the right.
  const Ints row = g.x(0)->rank() == 1 ? Ints{-2} : Ints{};
  const Ints column = g.x(1)->rank() == 1 ? Ints{-1} : Ints{};
  const Term left = unsqueeze(g.x(0), row);
  const Term right = unsqueeze(g.x(1), column);
  const Term dy = unsqueeze(unsqueeze(g.dy(), column), row);
  // Only batch axes are broadcast, although inference may not see that the two depths are equal.
  const auto fitted = [](Term gradient, Term factor) {
    std::copy(factor->shape->end() - 2, factor->shape->end(), gradient->shape->end() - 2);
    return sum_to(gradient, factor);
  };
  g.give(0, squeeze(fitted(product(dy, transpose(right)), left), row));
  g.give(1, squeeze(right->rank() == 2 ? right_gradient(left, right, dy)
                                       : fitted(product(transpose(left), dy), right),
                    column));
}

void gemm(Backward& g) {
  const auto oriented = [&](Term matrix, const char* flag) {
    return g.attributes().integer(flag, 0) != 0 ? transpose(matrix) : matrix;
  };
  const Term left = oriented(g.x(0), "transA");
  const Term right = oriented(g.x(1), "transB");
  const Term scaled = g.dy() * g.attributes().real("alpha", 1);
  g.give(0, oriented(product(scaled, transpose(right)), "transA"));
  g.give(1, oriented(right_gradient(left, right, scaled), "transB"));
  g.give_summed(2, g.dy() * g.attributes().real("beta", 1));
}

/// An Einsum of the gradient with the other operands. It lacks the axes that only this operand has, and all
/// but the first of a diagonal, along which it is then repeated.
Term einsum_gradient(const Backward& g, const EinsumLabels& labels, size_t slot) {
  std::map<int64_t, char> letters;
  const auto spelled = [&](const Ints& axes) {
    std::string word;
    for (const int64_t label : axes)
      word += letters.try_emplace(label, static_cast<char>('a' + letters.size())).first->second;
    if (letters.size() > 'z' - 'a' + 1) fail("it has more than 26 different axes");
    return word;
  };
  std::vector<Term> factors{g.dy()};
  std::string equation = spelled(labels.result);
  for (size_t other = 0; other < labels.operands.size(); ++other) {
    if (other == slot) continue;
    factors.push_back(g.x(other));
    equation += "," + spelled(labels.operands[other]);
  }
  const Term x = g.x(slot);
  const Ints& own = labels.operands[slot];
  const auto first_like = [&](int64_t axis) { return std::ranges::find(own, own[axis]) - own.begin(); };
  Ints kept;
  Ints missing;
  for (int64_t axis = 0; axis < x->rank(); ++axis) {
    if (first_like(axis) == axis && letters.contains(own[axis]))
      kept.push_back(own[axis]);
    else
      missing.push_back(axis);
  }
  equation += "->" + spelled(kept);
  const Term product =
      factors.size() == 1 && kept == labels.result ? g.dy() : op("Einsum", factors, {{"equation", equation}});
  Term gradient = op("Expand", {unsqueeze(product, missing), sizes_of(x)});
  const auto places = [&](int64_t axis) {
    return along_axis(positions(count_of(x, {axis})), axis, x->rank());
  };
  for (const int64_t axis : missing) {
    if (first_like(axis) != axis)
      gradient = only_where(equal(places(axis), places(first_like(axis))), gradient);
  }
  return gradient;
}

void einsum(Backward& g) {
  const EinsumLabels labels = einsum_labels(OpView(g.node())).value();
  for (size_t slot = 0; slot < labels.operands.size(); ++slot) {
    if (g.wants(slot)) g.give_summed(slot, einsum_gradient(g, labels, slot));
  }
}

}  // namespace

std::vector<GradientRule> matrix_gradients() {
  return {{{"MatMul"}, 2, matmul}, {{"Gemm"}, 3, gemm}, {{"Einsum"}, GradientRule::kAllInputs, einsum}};
}

}  // namespace skewline::train
