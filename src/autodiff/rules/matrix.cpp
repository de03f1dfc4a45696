#include "autodiff/gradient_rule.h"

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

}  // namespace

std::vector<GradientRule> matrix_gradients() { return {{{"MatMul"}, 2, matmul}, {{"Gemm"}, 3, gemm}}; }

}  // namespace skewline::train
