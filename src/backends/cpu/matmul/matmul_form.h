#pragma once

#include <vector>

#include "ir/graph.h"

namespace skewline::cpu {

/// The members of a MatMul, fused or not, by their roles:
///
///     [Transpose] x [Transpose] -> first -> epilogue... -> [softmax -> [second x [Transpose]]] ->
///     [transpose]
struct MatMulForm {
  explicit MatMulForm(Node& node);

  /// A factor as memory holds it, and the Transpose, if any, through which the product sees it.
  struct Factor {
    const Value* source;
    const Node* transpose;
  };
  Factor factor(const Node& product, size_t slot) const;

  /// Whether the first product's right factor is a constant matrix, and its left one is dense.
  bool has_packed_weights() const;
  bool has_matrix_operands() const { return first->input(0)->rank() >= 2 && first->input(1)->rank() >= 2; }
  bool takes_epilogue() const { return !softmax && !transpose; }

  const Node* first = nullptr;
  std::vector<const Node*> epilogue;
  const Node* softmax = nullptr;
  const Node* second = nullptr;
  const Node* transpose = nullptr;

 private:
  bool is_fused_;
};

}  // namespace skewline::cpu
