#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace skewline::cpu {

/// The members of a MatMul, fused or not, by their roles:
///
///     [Transpose] x [Transpose] -> first -> epilogue... -> [softmax -> [guard] -> [second x [Transpose]]] ->
///     [transpose]
struct MatMulForm {
  explicit MatMulForm(Node& node);
  /// One for each product of a node whose products are siblings, or else the node's own.
  static std::vector<MatMulForm> all_of(Node& node);

  /// A factor as memory holds it, and the Transpose, if any, through which the product sees it.
  struct Factor {
    const Value* source;
    const Node* transpose;
  };
  Factor factor(const Node& product, size_t slot) const;

  /// Whether the first product's right factor is a constant matrix, and its left one is dense.
  bool has_packed_weights() const;
  bool has_matrix_operands() const { return first->input(0)->rank() >= 2 && first->input(1)->rank() >= 2; }
  bool keeps_batches() const {
    return epilogue.empty() || epilogue.back()->output()->has_shape_of(*first->output());
  }
  bool takes_epilogue() const { return !softmax && !transpose; }

  const Node* first = nullptr;
  /// It may see the batches of the product through views.
  std::vector<const Node*> epilogue;
  const Node* softmax = nullptr;
  /// Whether weights that are NaN become 0, as PyTorch has it for a query that sees no key.
  bool has_guard = false;
  const Node* second = nullptr;
  const Node* transpose = nullptr;
  const Value* result;

 private:
  MatMulForm(std::span<Node* const> members, bool is_fused);

  bool is_fused_;
};

}  // namespace skewline::cpu
