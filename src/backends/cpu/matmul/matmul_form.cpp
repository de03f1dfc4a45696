#include "backends/cpu/matmul/matmul_form.h"

#include "ops/fused.h"

namespace skewline::cpu {

MatMulForm::MatMulForm(Node& node) : result(members_of(node).back()->output()), is_fused_(node.is(kFused)) {
  for (const Node* member : members_of(node)) {
    if (member->is("MatMul"))
      (first ? second : first) = member;
    else if (member->is("Softmax"))
      softmax = member;
    else if (softmax && (member->is("IsNaN") || member->is("Where")))
      has_guard = true;
    else if (!member->is("Transpose"))
      epilogue.push_back(member);
    else if (member->input(0)->producer())
      transpose = member;
  }
}

MatMulForm::Factor MatMulForm::factor(const Node& product, size_t slot) const {
  const Node* through = is_fused_ ? product.input(slot)->producer("Transpose") : nullptr;
  return {through ? through->input(0) : product.input(slot), through};
}

bool MatMulForm::has_packed_weights() const {
  const Value* weights = factor(*first, 1).source;
  return weights->is_constant() && weights->rank() == 2 && !factor(*first, 0).transpose && !softmax &&
         !transpose;
}

}  // namespace skewline::cpu
